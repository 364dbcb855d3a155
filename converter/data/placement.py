"""Where an image lands in a model's input. Its boxes and its mask follow it there."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np
from PIL import Image

from onnxq.data.boxes import Boxes
from onnxq.data.config import Fit, Resize
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

MAX_PIXELS = 80_000_000
# Pillow widens these when it shrinks an image, except in a transform.
_PLAIN_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)

Size = tuple[int, int]
"""A width and a height."""
FreeSize = tuple[int | None, int | None]
Rounding = Literal["down", "nearest", "up"]
"""Down is towards 0, and a half is nearest to the even number."""
_ROUNDED: dict[Rounding, Callable[[Fraction], int]] = {
    "down": int,
    "nearest": round,
    "up": math.ceil,
}
# Where each turn takes the shares x and y of an image, as factors of x, y and 1.
_TURNS = {
    None: ((1, 0, 0), (0, 1, 0)),
    Image.Transpose.TRANSPOSE: ((0, 1, 0), (1, 0, 0)),
    Image.Transpose.ROTATE_270: ((0, -1, 1), (1, 0, 0)),
    Image.Transpose.TRANSVERSE: ((0, -1, 1), (-1, 0, 1)),
    Image.Transpose.ROTATE_90: ((0, 1, 0), (-1, 0, 1)),
}


@dataclass(frozen=True)
class Placement:
    image: Size
    """Once it is upright."""
    scaled: Size
    canvas: Size
    """The model's input."""
    offset: Size
    """Where the scaled image's top left corner lies on the canvas. Below 0, it is cropped."""
    is_turned: bool = False
    """Whether the image is turned clockwise before it is scaled."""

    @property
    def window(self) -> tuple[int, int, int, int]:
        """The corners of the part of the canvas that is not padding."""
        right, bottom = np.minimum(np.add(self.offset, self.scaled), self.canvas).tolist()
        return max(self.offset[0], 0), max(self.offset[1], 0), right, bottom

    def pixels(
        self,
        image: Image.Image,
        resampling: Image.Resampling,
        padding: int | Sequence[int],
        antialias: bool = True,
    ) -> Array:
        """Return the canvas as [height, width, channels]."""
        if self.is_turned:
            image = image.transpose(Image.Transpose.ROTATE_270)
        left, top, right, bottom = self.window
        x0, y0, x1, y1 = np.subtract(self.window, self.offset * 2).tolist()
        if self.scaled == image.size:
            kept = image.crop((x0, y0, x1, y1))
        else:
            # Only the part that is kept is resized, so a long thin image costs no more.
            x0, x1 = (x * image.width / self.scaled[0] for x in (x0, x1))
            y0, y1 = (y * image.height / self.scaled[1] for y in (y0, y1))
            size, box = (right - left, bottom - top), (x0, y0, x1, y1)
            if antialias or resampling not in _PLAIN_FILTERS:
                kept = image.resize(size, resampling, box)
            else:
                kept = image.transform(size, Image.Transform.EXTENT, box, resampling)
        values = np.atleast_3d(np.asarray(kept))
        if kept.size == self.canvas:
            return values
        channels = values.shape[2]
        canvas = np.full((*self.canvas[::-1], channels), np.resize(padding, channels), values.dtype)
        canvas[top:bottom, left:right] = values
        return canvas

    def boxes(self, shares: Boxes) -> Boxes:
        """Move boxes whose corners run from 0 to 1, and drop those that the crop leaves out."""
        matrix = np.vstack([np.c_[np.diag(self.scaled), self.offset], (0, 0, 1)])
        turn = turning(Image.Transpose.ROTATE_270 if self.is_turned else None)
        moved = shares.moved(matrix @ turn, self.canvas)
        corners = moved.corners.clip(self.window[:2] * 2, self.window[2:] * 2).astype(np.float32)
        is_visible = np.asarray((corners[:, 2:] > corners[:, :2]).all(axis=1))
        layouts = {name: self.boxes(other) for name, other in shares.layouts.items()}
        moved = replace(moved, corners=corners).take(is_visible)
        return replace(moved, layouts=layouts, refusals=shares.refusals)


def turning(turn: Image.Transpose | None) -> Array:
    """Return the affine matrix of a turn that lays an image on its side."""
    return np.array([*_TURNS[turn], (0, 0, 1)])


def place(
    image: Size,
    wanted: FreeSize,
    fit: Fit,
    side: Resize,
    path: str,
    *,
    frame: Size | None = None,
    rotate: bool = False,
    rounding: tuple[Rounding, Rounding] = ("down", "down"),
) -> Placement:
    """`wanted` has the sides that the input fixes. `Resizing` describes the other arguments."""
    lean = wanted[0] - wanted[1] if wanted[0] and wanted[1] else 0
    is_turned = rotate and lean * (image[0] - image[1]) < 0
    round_size, round_offset = (_ROUNDED[name] for name in rounding)
    exact = _scaled(image[::-1] if is_turned else image, frame or wanted, fit, side)
    scaled = max(round_size(exact[0]), 1), max(round_size(exact[1]), 1)
    width, height = wanted[0] or scaled[0], wanted[1] or scaled[1]
    if not frame and fit in ("crop", "stretch") and (scaled[0] < width or scaled[1] < height):
        raise OnnxqError(
            f"{path} is {scaled[0]}×{scaled[1]} with --resize {side}, smaller than the model's "
            f"input of {width}×{height}. Pass --resize {max(width, height)} or more."
        )
    if width * height > MAX_PIXELS:
        raise OnnxqError(
            f"{path} would become {width}×{height}, over the limit of {MAX_PIXELS:,} pixels. "
            "Pin a smaller input with --shape."
        )
    centred = (
        round_offset(Fraction(width - scaled[0], 2)),
        round_offset(Fraction(height - scaled[1], 2)),
    )
    offset = (0, 0) if fit == "letterbox-corner" else centred
    return Placement(image, scaled, (width, height), offset, is_turned)


def _scaled(image: Size, wanted: FreeSize, fit: Fit, side: Resize) -> tuple[Fraction, Fraction]:
    if fit == "stretch" and side != "none" and wanted[0] and wanted[1]:
        image = wanted[0], wanted[1]
    filling = [Fraction(want, has) for want, has in zip(wanted, image, strict=True) if want]
    asked = [] if side is None else [Fraction(1) if side == "none" else Fraction(side, min(image))]
    if fit in ("crop", "stretch"):
        ratio = max(asked or filling, default=Fraction(1))
    else:
        ratio = min(asked + filling, default=Fraction(1))
    return image[0] * ratio, image[1] * ratio
