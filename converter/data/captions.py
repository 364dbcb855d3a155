"""Images with a text each, as the samples of two towers such as CLIP's."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import PurePath

from onnxq.data.config import DataConfig
from onnxq.data.images import ImageFile, image_samples
from onnxq.data.inputs import PIXEL_MASK, PIXELS, InputSpec
from onnxq.data.stacks import Sample
from onnxq.data.text_files import TextRow
from onnxq.data.texts import text_samples
from onnxq.io.remote.urls import shown

logger = logging.getLogger(__name__)


def captioned_samples(
    files: Iterable[ImageFile], inputs: Sequence[InputSpec], config: DataConfig, where: str
) -> Iterator[Sample]:
    """Each runs alone, since a batch would also pair every image with the others' texts."""
    pixels = [spec for spec in inputs if spec.name in (PIXELS, PIXEL_MASK)]
    tokens = [spec for spec in inputs if spec not in pixels]
    files, again = tee(files)
    texts = text_samples(_captions(again, where), tokens, config, where)
    for image, text in zip(image_samples(files, pixels, config, where), texts, strict=True):
        name = f"{image.name} | {text.name}"
        yield replace(text, feed=image.feed | text.feed, rows=(), name=name, fills=None)


def _captions(files: Iterable[ImageFile], where: str) -> Iterator[TextRow]:
    for number, file in enumerate(files, 1):
        if number == 1 and not file.caption:
            logger.warning(
                "%s has no captions, so the text tower is calibrated and judged on the images' "
                "names. For real texts, pass a table with the columns file and text.",
                where,
            )
        path = PurePath(shown(file.path))
        name = path.stem if file.label is None else f"{path.parent.name}, {path.stem}"
        yield TextRow(number, (file.caption or f"a photo of {name.replace('_', ' ')}",))
