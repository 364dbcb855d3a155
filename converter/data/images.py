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
from onnxq.data.inputs import PIXEL_MASK, InputSpec, listing_of
from onnxq.data.preprocessing import Preprocessing, preprocessing_of
from onnxq.data.resizing import MODE_BY_CHANNELS, Resizing
from onnxq.data.stacks import BadLabel, Sample
from onnxq.io.remote.transfers import read_ahead
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on the disk or in a store, and its class if it is known."""

    path: Location
    label: int | BadLabel | None = None
    caption: str = ""


def image_samples(
    files: Iterable[ImageFile],
    inputs: Sequence[InputSpec],
    config: ReadingConfig,
    where: str,
    annotate: Annotator | None = None,
) -> Iterator[Sample]:
    """Yield one sample an image, decoding each when it is asked for."""
    masks = [spec for spec in inputs if spec.name == PIXEL_MASK]
    spec, preprocessing = _image_input([spec for spec in inputs if spec not in masks], where)
    shape, channel_axis = spec.shape, spec.channel_axis
    assert shape is not None and channel_axis is not None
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
        feed = {x.name: _whole_mask(x, pixels) for x in masks}
        if preprocessing:
            pixels = preprocessing.normalized(pixels).astype(spec.dtype)
        if channel_axis != len(shape) - 1:
            pixels = pixels.transpose(2, 0, 1)
        labels = None if file.label is None else np.array([file.label])
        if annotate:
            labels = annotate(file.path, at, turn)
        if len(shape) == 3:
            yield Sample({spec.name: pixels.copy()}, labels, name=file.path.name)
        else:
            feed = {spec.name: pixels[None].copy()} | feed
            yield Sample(feed, labels, (spec, *masks), file.path.name)


def _whole_mask(spec: InputSpec, pixels: Array) -> Array:
    """No image is padded. A published DETR takes a mask of a fixed size, which it scales."""
    sizes = zip(spec.shape or (None,) * 3, (1, *pixels.shape[:2]), strict=False)
    return np.ones([fixed or size for fixed, size in sizes], spec.dtype)


def _image_input(inputs: Sequence[InputSpec], where: str) -> tuple[InputSpec, Preprocessing | None]:
    if len(inputs) == 1:
        spec, preprocessing = preprocessing_of(inputs[0]) or (inputs[0], None)
        if spec.channel_axis is not None:
            if spec.dtype == np.uint8 or preprocessing:
                return spec, preprocessing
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
