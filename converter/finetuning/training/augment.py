"""Random crops and flips of images."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from onnxq.data.inputs import InputSpec
from onnxq.passes.core.graph import Array, Feed

_SMALLEST_AREA = 0.35
_WIDEST_ASPECT = 4 / 3
_SMALLEST_PHOTO = 32


def image_input(inputs: Sequence[InputSpec], feed: Feed, *, keeps_labels: bool) -> InputSpec | None:
    """Return the input to augment. A label survives only the flip of a photograph."""
    if len(inputs) != 1 or (axis := inputs[0].channel_axis) is None:
        return None
    pixels = feed[inputs[0].name]
    # Floats of rank 3 are more often sequences than images.
    if not (pixels.dtype == np.uint8 or (pixels.dtype == np.float32 and pixels.ndim == 4)):
        return None
    height, width = np.moveaxis(pixels, axis, -3).shape[-2:]
    may_change = is_photo(feed, inputs[0]) if keeps_labels else min(height, width) > 1
    return inputs[0] if may_change else None


def is_photo(feed: Feed, spec: InputSpec) -> bool:
    assert spec.channel_axis is not None
    *_, channels, height, width = np.moveaxis(feed[spec.name], spec.channel_axis, -3).shape
    return bool(channels == 3 and min(height, width) >= _SMALLEST_PHOTO)


def augmented(feed: Feed, spec: InputSpec, rng: np.random.Generator) -> Feed:
    assert spec.channel_axis is not None
    images = np.moveaxis(feed[spec.name], spec.channel_axis, -3)
    changed = [_crop_and_flip(image, rng) for image in images.reshape(-1, *images.shape[-3:])]
    return {spec.name: np.moveaxis(np.reshape(changed, images.shape), -3, spec.channel_axis)}


def _crop_and_flip(planes: Array, rng: np.random.Generator) -> Array:
    _, height, width = planes.shape
    area, aspect = rng.uniform(_SMALLEST_AREA, 1), _WIDEST_ASPECT ** rng.uniform(-1, 1)
    across, down = (min(math.sqrt(area * stretch), 1) for stretch in (aspect, 1 / aspect))
    left, top = rng.uniform(0, 1 - across), rng.uniform(0, 1 - down)
    box = (left * width, top * height, min(left + across, 1) * width, min(top + down, 1) * height)
    size, filter_ = (width, height), Image.Resampling.BILINEAR
    crop = np.array([Image.fromarray(plane).resize(size, filter_, box) for plane in planes])
    return crop[..., ::-1] if rng.random() < 0.5 else crop
