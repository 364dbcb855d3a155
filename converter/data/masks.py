"""Segmentation masks: PNG files whose pixels are class numbers."""

import io

import numpy as np
from PIL import Image, ImageOps

from onnxq.data.decoding import Turn, opened
from onnxq.data.placement import Placement
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

IGNORED = -1
_IGNORED_IN_FILES = 255
_MAX_BYTES = 2**28


def read_mask(file: Location, placement: Placement, turn: Turn) -> Array:
    """Return the classes as [height, width] of the model's input."""
    with opened(io.BytesIO(read_bytes(file, "the mask", _MAX_BYTES)), shown(file)) as stored:
        ImageOps.exif_transpose(stored, in_place=True)
        # A mask that lies as its image is stored has not been turned upright.
        is_sideways = stored.size != placement.image and stored.size[::-1] == placement.image
        mask = stored.transpose(turn) if turn is not None and is_sideways else stored
        values, colours = np.atleast_3d(np.asarray(mask)), 3 if "RGB" in mask.mode else 1
    if mask.size != placement.image:
        raise OnnxqError(
            f"{shown(file)} is {mask.width}×{mask.height}, but its image is {placement.image[0]}×"
            f"{placement.image[1]}. Save the mask at that size, with nearest-neighbour resizing."
        )
    if (values[..., :colours] != values[..., :1]).any():
        raise OnnxqError(
            f"{shown(file)} holds colours, which name no class. Save it as a palette or grey PNG "
            "whose values are class numbers."
        )
    classes = values[..., 0].astype(np.int32)
    classes[classes == _IGNORED_IN_FILES] = IGNORED
    return placement.pixels(Image.fromarray(classes), Image.Resampling.NEAREST, IGNORED)[..., 0]
