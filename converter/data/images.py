"""Image files as samples: decoded, turned upright and fitted to a model's input."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path

import numpy as np

from onnxq.data.annotations import Annotator
from onnxq.data.config import ReadingConfig
from onnxq.data.decoding import decoded
from onnxq.data.inputs import InputSpec, listing_of
from onnxq.data.resizing import MODE_BY_CHANNELS, Resizing
from onnxq.data.stacks import BadLabel, Sample
from onnxq.io.remote.transfers import read_ahead
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on the disk or in a store, and its class if it is known."""

    path: Location
    label: int | BadLabel | None = None


def image_samples(
    files: Iterable[ImageFile],
    inputs: Sequence[InputSpec],
    config: ReadingConfig,
    where: str,
    annotate: Annotator | None = None,
) -> Iterator[Sample]:
    """Yield one sample an image, decoding each when it is asked for."""
    spec, shape, channel_axis = _image_input(inputs, where)
    height, width = (shape[a] for a in range(len(shape) - 3, len(shape)) if a != channel_axis)
    mode = MODE_BY_CHANNELS[shape[channel_axis] or 3]
    resizing = Resizing.of(spec, config)
    files, ahead = tee(files)
    downloads = read_ahead((f.path for f in ahead if isinstance(f.path, Url)), "the image")
    for file in files:
        source = file.path if isinstance(file.path, Path) else io.BytesIO(next(downloads))
        image, turn = decoded(source, mode, shown(file.path))
        is_ready = config.resize is None and image.size == (width, height)
        chosen = resizing.with_resize(None) if is_ready else resizing
        at = chosen.place(image.size, (width, height), shown(file.path))
        pixels = chosen.pixels(image, at)
        if channel_axis != len(shape) - 1:
            pixels = pixels.transpose(2, 0, 1)
        labels = None if file.label is None else np.array([file.label])
        if annotate:
            labels = annotate(file.path, at, turn)
        if len(shape) == 3:
            yield Sample({spec.name: pixels.copy()}, labels, name=file.path.name)
        else:
            yield Sample({spec.name: pixels[None].copy()}, labels, (spec,), file.path.name)


def _image_input(
    inputs: Sequence[InputSpec], where: str
) -> tuple[InputSpec, tuple[int | None, ...], int]:
    if len(inputs) == 1:
        (spec,) = inputs
        if spec.shape is not None and (axis := spec.channel_axis) is not None:
            if spec.dtype == np.uint8:
                return spec, spec.shape, axis
            raise OnnxqError(
                f"{where} holds images, but the input {spec.name!r} takes {spec}, and the model "
                "does not say how pixels are normalized. Give it a uint8 input with `onnxq export "
                "MODEL.onnx -o wrapped.onnx --mean R,G,B --std R,G,B`, or pass preprocessed "
                "arrays in an .npz."
            )
    takes = listing_of(inputs)
    raise OnnxqError(
        f"{where} holds images, but the model takes {takes}. Images need a single uint8 input, "
        "NCHW or NHWC, with 1, 3 or 4 channels. Pin dynamic channels with --shape, or pass "
        "arrays in an .npz."
    )
