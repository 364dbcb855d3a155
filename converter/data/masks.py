"""Segmentation masks: PNG files with a number for each pixel. The task learns what those mean."""

import io

import numpy as np
from PIL import Image, ImageOps

from onnxq.data.decoding import Turn, opened
from onnxq.data.placement import Placement
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_PADDING = -1
_MAX_BYTES = 2**28


def read_mask(file: Location, placement: Placement, turn: Turn) -> Array:
    """Return the values as [height, width] of the model's input, and -1 where that is padded."""
    with opened(io.BytesIO(read_bytes(file, "the mask", _MAX_BYTES)), shown(file)) as stored:
        ImageOps.exif_transpose(stored, in_place=True)
        # A mask that lies as its image is stored has not been turned upright.
        is_sideways = stored.size != placement.image and stored.size[::-1] == placement.image
        mask = stored.transpose(turn) if turn is not None and is_sideways else stored
        if mask.size != placement.image:
            raise OnnxqError(
                f"{shown(file)} is {mask.width}×{mask.height}, but its image is "
                f"{placement.image[0]}×{placement.image[1]}. Save the mask at that size, with "
                "nearest-neighbour resizing."
            )
        values = Image.fromarray(_values(mask, shown(file)).astype(np.int32))
    return placement.pixels(values, Image.Resampling.NEAREST, _PADDING)[..., 0]


def _values(mask: Image.Image, name: str) -> Array:
    planes = np.atleast_3d(np.asarray(mask.convert("L") if _has_grey_palette(mask) else mask))
    colours = planes[..., : 3 if "RGB" in mask.mode else 1]
    if mask.mode.endswith("A") and planes[..., -1].min() == 0 and (colours == colours[0, 0]).all():
        return planes[..., -1]  # A cut-out in one colour.
    if (colours != colours[..., :1]).any():
        raise OnnxqError(
            f"{name} holds colours, which name no class. Save it as a palette or grey PNG whose "
            "values are class numbers."
        )
    return colours[..., 0]


def _has_grey_palette(mask: Image.Image) -> bool:
    """An optimizer stores a grey file so, with the palette in any order. Others index classes."""
    palette = np.reshape(mask.getpalette() or [], (-1, 3))
    is_grey = len(palette) > 0 and bool((palette == palette[:, :1]).all())
    return is_grey and len(np.unique(palette)) == len(palette)
