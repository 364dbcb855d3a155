"""Thumbnails of a model's input and of its masks, as data URLs."""

import base64
import colorsys
import io

import numpy as np
from PIL import Image

from onnxq.data.batches import Batch
from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Run

_LONGEST_SIDE, _LONGEST_PNG = 720, 90
# Floats that go above this, and never below zero, are plain pixels.
_MOST_NORMALIZED = 16
_GOLDEN_TURN = 0.618034
_FAINT, _BOLD = 80, 235


def pixels_of(batch: Batch, row: int) -> Array | None:
    """Return one row's input as [height, width, 3] bytes, if it has the form of an image."""
    if (shape := Run(batch, {}).image_shape) is None:
        return None
    feed = max((x for x in batch.feed.values() if isinstance(x, np.ndarray)), key=np.size)
    images = feed.reshape(-1, *feed.shape[-3:])
    if row >= len(images) or feed.dtype.kind in "OSU":
        return None
    image = images[row].transpose(1, 2, 0) if images.shape[1:] == shape else images[row]
    image = np.nan_to_num(image[..., :3].astype(np.float64), posinf=0, neginf=0)
    low, high = image.min((0, 1)), image.max((0, 1))
    if low.min() >= 0 and high.max() <= 1 and feed.dtype != np.uint8:
        image = image * 255
    elif feed.dtype != np.uint8 and not (low.min() >= 0 and _MOST_NORMALIZED < high.max() <= 255):
        # The mean and deviation are not known, and most pictures span each channel's range.
        image = (image - low) * 255 / np.where(high > low, high - low, 1)
    return np.broadcast_to(image.round().astype(np.uint8), (*shape[1:], 3))


def picture_url(pixels: Array) -> str:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    # JPEG would smear a picture of a few pixels, which the page enlarges.
    kind = "jpeg" if max(image.size) > _LONGEST_PNG else "png"
    return _url(image, kind, Image.Resampling.BICUBIC)


def mask_url(mask: Array, changed: Array) -> str:
    """Changed pixels are bold and others faint. Class 0 is mostly background, so it is clear."""
    palette = np.array([colour_of(number) for number in range(256)], np.uint8)
    opacity = np.where(changed, _BOLD, np.where(mask, _FAINT, 0)).astype(np.uint8)
    image = Image.fromarray(np.dstack([palette[mask], opacity]))
    return _url(image, "png", Image.Resampling.NEAREST)


def colour_of(number: int) -> tuple[int, ...]:
    shares = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.85, 1 if number else 0)
    return tuple(round(255 * share) for share in shares)


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _url(image: Image.Image, kind: str, resampling: Image.Resampling) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), resampling, reducing_gap=None)
    image.save(file := io.BytesIO(), kind)
    return data_url(f"image/{kind}", file.getvalue())
