"""Where an image lands in a model's input. Its boxes and its mask follow it there."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from PIL import Image

from onnxq.data.boxes import Boxes
from onnxq.data.config import Fit, Resize
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

MAX_PIXELS = 80_000_000

Size = tuple[int, int]
"""A width and a height."""
FreeSize = tuple[int | None, int | None]


@dataclass(frozen=True)
class Placement:
    image: Size
    """Once it is upright."""
    scaled: Size
    canvas: Size
    """The model's input."""
    offset: Size
    """Where the scaled image's top left corner lies on the canvas. Below 0, it is cropped."""

    @property
    def window(self) -> tuple[int, int, int, int]:
        """The corners of the part of the canvas that is not padding."""
        right, bottom = np.minimum(np.add(self.offset, self.scaled), self.canvas).tolist()
        return max(self.offset[0], 0), max(self.offset[1], 0), right, bottom

    def pixels(self, image: Image.Image, resampling: Image.Resampling, padding: int) -> Array:
        """Return the canvas as [height, width, channels]."""
        left, top, right, bottom = self.window
        x0, y0, x1, y1 = np.subtract(self.window, self.offset * 2).tolist()
        if self.scaled == image.size:
            kept = image.crop((x0, y0, x1, y1))
        else:
            # Only the part that is kept is resized, so a long thin image costs no more.
            x0, x1 = (x * image.width / self.scaled[0] for x in (x0, x1))
            y0, y1 = (y * image.height / self.scaled[1] for y in (y0, y1))
            kept = image.resize((right - left, bottom - top), resampling, (x0, y0, x1, y1))
        margins = ((top, self.canvas[1] - bottom), (left, self.canvas[0] - right), (0, 0))
        return np.pad(np.atleast_3d(np.asarray(kept)), margins, constant_values=padding)

    def boxes(self, shares: Boxes) -> Boxes:
        """Move boxes whose corners run from 0 to 1, and drop those that the crop leaves out."""
        corners = shares.corners * (self.scaled * 2) + self.offset * 2
        corners = corners.clip(self.window[:2] * 2, self.window[2:] * 2).astype(np.float32)
        is_visible = np.asarray((corners[:, 2:] > corners[:, :2]).all(axis=1))
        layouts = {name: self.boxes(other) for name, other in shares.layouts.items()}
        moved = replace(shares, corners=corners).take(is_visible)
        return replace(moved, layouts=layouts, refusals=shares.refusals)


def place(image: Size, wanted: FreeSize, fit: Fit, side: Resize, path: str) -> Placement:
    """`wanted` has the sides that the input fixes, and `side` is as `--resize` gives it."""
    scaled = _scaled(image, wanted, fit, side)
    width, height = wanted[0] or scaled[0], wanted[1] or scaled[1]
    if fit in ("crop", "stretch") and (scaled[0] < width or scaled[1] < height):
        raise OnnxqError(
            f"{path} is {scaled[0]}×{scaled[1]} with --resize {side}, smaller than the model's "
            f"input of {width}×{height}. Pass --resize {max(width, height)} or more."
        )
    if width * height > MAX_PIXELS:
        raise OnnxqError(
            f"{path} would become {width}×{height}, over the limit of {MAX_PIXELS:,} pixels. "
            "Pin a smaller input with --shape."
        )
    centred = int((width - scaled[0]) / 2), int((height - scaled[1]) / 2)
    offset = (0, 0) if fit == "letterbox-corner" else centred
    return Placement(image, scaled, (width, height), offset)


def _scaled(image: Size, wanted: FreeSize, fit: Fit, side: Resize) -> Size:
    if fit == "stretch" and side != "none" and wanted[0] and wanted[1]:
        image = wanted[0], wanted[1]
    filling = [Fraction(want, has) for want, has in zip(wanted, image, strict=True) if want]
    asked = [] if side is None else [Fraction(1) if side == "none" else Fraction(side, min(image))]
    if fit in ("crop", "stretch"):
        ratio = max(asked or filling, default=Fraction(1))
    else:
        ratio = min(asked + filling, default=Fraction(1))
    return max(int(image[0] * ratio), 1), max(int(image[1] * ratio), 1)
