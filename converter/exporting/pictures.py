"""Pictures to try an image processor on. They are drawn here, the same every time."""

import numpy as np
from PIL import Image, ImageDraw

from onnxq.data.placement import Size

RAMP_RISE = 112
"""How much brighter a ramp gets from left to right, and again from top to bottom."""
_DISCS = 2000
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
    """Overlap discs of every size, which gives the edges, flat areas and spectrum of a photo."""
    random = np.random.default_rng(size)
    picture = Image.new("RGB", size, "olive")
    draw = ImageDraw.Draw(picture)
    for rank in range(_DISCS):
        centre, colour = random.uniform(0, size), random.integers(0, 256, 3)
        draw.circle(centre.tolist(), min(size) / 3 / (rank + 1) ** 0.6, tuple(colour.tolist()))
    grain = random.integers(-_GRAIN, _GRAIN + 1, (size[1], size[0], 1), np.int16)
    return Image.fromarray((np.asarray(picture) + grain).clip(0, 255).astype(np.uint8)).convert(
        mode
    )
