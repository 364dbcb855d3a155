"""Pictures to try an image processor on. They are drawn here, the same every time."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from onnxq.data.placement import Size

RAMP_RISE = 112
"""How much brighter a ramp gets from left to right, and again from top to bottom."""
_SIDE, _DISCS = 1500, 2000
_GRAIN = 6


def photos(mode: str) -> list[Image.Image]:
    """Return pictures of both orientations, from small to large. The last is a page."""
    page = Image.new(mode, (500, 620), "white")
    page.paste(photo((380, 440), mode), (70, 60))
    sizes = ((640, 427), (335, 500), (1500, 709), (150, 101))
    return [*(photo(size, mode) for size in sizes), page]


def ramp(size: Size, mode: str) -> Image.Image:
    """Return a grey slope. It is dithered, so that whole levels still average to a plane."""
    x, y = ((np.arange(side) + 0.5) / side for side in size)
    dither = np.random.default_rng(0).random(size[::-1])
    levels = 16 + RAMP_RISE * (x + y[:, None]) + dither
    return Image.fromarray(levels.astype(np.uint8)).convert(mode)


def photo(size: Size, mode: str) -> Image.Image:
    """Return a picture with the edges, the flat areas and the grain of a photo."""
    grain = np.random.default_rng(0).integers(-_GRAIN, _GRAIN + 1, (size[1], size[0], 1), np.int16)
    side = max(size)
    discs = _dead_leaves().resize((side, side), Image.Resampling.NEAREST).crop((0, 0, *size))
    return Image.fromarray((np.asarray(discs) + grain).clip(0, 255).astype(np.uint8)).convert(mode)


@cache
def _dead_leaves() -> Image.Image:
    """Overlap discs of every size, which is the usual model of natural images."""
    random = np.random.default_rng(0)
    picture = Image.new("RGB", (_SIDE, _SIDE), "olive")
    draw = ImageDraw.Draw(picture)
    centres, colours = random.uniform(0, _SIDE, (_DISCS, 2)), random.integers(0, 256, (_DISCS, 3))
    for rank, (centre, colour) in enumerate(zip(centres.tolist(), colours.tolist(), strict=True)):
        draw.circle(centre, _SIDE / 3 / (rank + 1) ** 0.6, tuple(colour))
    return picture
