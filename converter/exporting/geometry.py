"""Finding the resizing that does to pictures what a processor does, and checking that it does.

The slope of a ramp tells how far a picture was scaled. That leaves a few candidates, which onnxq's
own reader carries out on photo-like pictures.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import get_args

import numpy as np
from PIL import Image

from onnxq.data.config import Fit
from onnxq.data.placement import Placement, Rounding, Size
from onnxq.data.resizing import Interpolation, Resizing
from onnxq.exporting.normalization import WHITE
from onnxq.exporting.pictures import RAMP_RISE, photo, photos, ramp
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

Process = Callable[[Image.Image], Array]
"""Returns the processor's result as [height, width, channels], in levels from 0 to 255."""

_RAMPS = ((600, 200), (200, 600))
_ODD_SIZES = [size for n in range(20) for size in ((401 + 7 * n, 300), (250, 379 + 11 * n))]
# In levels, as a root mean square. At 224 pixels, another filter leaves less than 1, and a crop
# that is 1% off leaves 7.
_MAX_MISMATCH = 2.0
# Past this, no rounding or filter can help, so none is tried.
_HOPELESS_MISMATCH = 20.0
_FILTERS: list[tuple[Interpolation, bool]] = [
    *((name, True) for name in get_args(Interpolation)),
    ("bilinear", False),
    ("bicubic", False),
]
_MOST_POINTS_A_SIDE = 300


@dataclass(frozen=True)
class _Trial:
    """A picture, and what the processor made of it."""

    picture: Image.Image
    expected: Array

    @property
    def canvas(self) -> Size:
        return self.expected.shape[1], self.expected.shape[0]

    def place(self, resizing: Resizing) -> Placement:
        return resizing.place(self.picture.size, self.canvas, "")

    def actual(self, resizing: Resizing) -> Array:
        return resizing.pixels(self.picture, self.place(resizing))

    def noise(self, resizing: Resizing) -> float:
        """Return the mean squared error, which is never below that of rounding to uint8."""
        error = _thinned(self.expected) - _thinned(self.actual(resizing))
        return max(float(np.mean(error**2)), 1 / 12)

    def mismatch(self, resizing: Resizing) -> float:
        """Return the error that is left if each value may come from a pixel away.

        That allows for another rounding or filter. Of an enlarged picture, its own pixels count.
        """
        reach = math.ceil(max(np.divide(self.place(resizing).scaled, self.picture.size)))
        low = high = np.pad(self.actual(resizing), ((reach, reach), (reach, reach), (0, 0)), "edge")
        for axis, side in enumerate(self.expected.shape[:2]):
            windows = np.arange(0, side, _step(side)) + np.arange(2 * reach + 1)[:, None]
            low, high = low.take(windows, axis).min(axis), high.take(windows, axis).max(axis)
        expected = _thinned(self.expected)
        return float(np.sqrt(np.mean((expected - expected.clip(low, high)) ** 2)))


def find_resizing(process: Process, mode: str) -> tuple[Resizing, float | None]:
    """Return it and its worst mismatch, which is None if pictures come out at several sizes."""
    trials = [_Trial(picture, process(picture)) for picture in photos(mode)]
    is_fixed = len({trial.canvas for trial in trials}) == 1
    # A model whose processor follows the image's shape has seen whole images, and no padding.
    candidates = [Resizing(fit="stretch")]
    for candidate in _candidates(process, mode) if is_fixed else candidates:
        if trials[0].mismatch(candidate) > _HOPELESS_MISMATCH:
            continue
        rounded = _best_rounding(candidate, process, trials[0].canvas, mode)
        filters = (rounded.but(interpolation=x, antialias=y) for x, y in _FILTERS)
        resizing = _closest(filters, trials[:3])
        if (mismatch := max(trial.mismatch(resizing) for trial in trials)) <= _MAX_MISMATCH:
            return resizing, mismatch if is_fixed else None
    raise OnnxqError("It resizes, crops or pads pictures in a way that no --fit does.")


def _candidates(process: Process, mode: str) -> Iterator[Resizing]:
    """Yield what scales the ramps as the processor does, the simplest first."""
    scaled, is_turned, margins = [], [], []
    for size in _RAMPS:
        black, white = (process(Image.new(mode, size, colour)) for colour in ("black", "white"))
        values = process(ramp(size, mode))
        if not black.shape == white.shape == values.shape:
            return
        change = (white - black)[..., 0]
        margins.append(black[abs(change) < 0.5])
        rows, columns = np.nonzero(change > WHITE - 0.5)
        step = len(rows) // _MOST_POINTS_A_SIDE**2 + 1
        rows, columns = rows[::step], columns[::step]
        plane = np.column_stack([columns, rows, np.ones(len(rows))])
        slopes = np.linalg.lstsq(plane, values[rows, columns, 0])[0][:2]
        if not (abs(slopes) > 1e-3).all():
            return
        scaled.append(np.rint(RAMP_RISE / abs(slopes)).astype(int))
        is_turned.append(slopes[0] < 0)

    base = Resizing(rotate=bool(any(is_turned)))
    if len(margin := np.concatenate(margins)):
        padding = np.rint(np.median(margin, axis=0)).clip(0, WHITE).astype(int)
        base = base.but(padding=tuple(padding.tolist()))
    canvas = values.shape[1], values.shape[0]
    smallest, largest = (tuple(x(scaled, axis=0).tolist()) for x in (np.min, np.max))
    fits: tuple[Fit, ...] = get_args(Fit)
    for candidate in (
        base.but(fit="crop", resize=min(smallest)),
        *(base.but(fit=fit) for fit in fits),
        base.but(fit="stretch", resize=min(smallest)),
        *(base.but(fit=x, frame=smallest if x in ("crop", "stretch") else largest) for x in fits),
    ):
        if (sizes := _sizes(candidate, canvas)) and np.allclose(sizes, scaled, rtol=0.01, atol=2):
            yield candidate


def _best_rounding(rough: Resizing, process: Process, canvas: Size, mode: str) -> Resizing:
    """Settle the last pixel of the sizes and offsets, on pictures that tell the choices apart."""
    steps = (0, -1, 1)
    sized = [rough]
    if isinstance(rough.resize, int):
        sized = [rough.but(resize=rough.resize + x) for x in steps]
    elif frame := rough.frame:
        sized = [rough.but(frame=(frame[0] + x, frame[1] + y)) for x, y in product(steps, steps)]
    roundings = list(product(get_args(Rounding), ("down", "nearest")))
    choices = [x.but(rounding=y) for x in sized if _sizes(x, canvas) for y in roundings]

    trials, seen = [], [0] * len(choices)
    for size in _ODD_SIZES:
        placed = [hash((x, y.place(size, canvas, ""))) for x, y in zip(seen, choices, strict=True)]
        if len(set(placed)) > len(set(seen)):
            picture, seen = photo(size, mode), placed
            trials.append(_Trial(picture, process(picture)))
    return _closest(choices, trials)


def _sizes(resizing: Resizing, canvas: Size) -> list[Size]:
    """Return what the ramps are scaled to, or nothing if they would not cover the input."""
    try:
        return [resizing.place(size, canvas, "").scaled for size in _RAMPS]
    except OnnxqError:
        return []


def _closest(choices: Iterable[Resizing], trials: list[_Trial]) -> Resizing:
    """Return the first of the best. In a sum of logarithms, an exact match counts most."""
    return min(choices, key=lambda x: sum(math.log(trial.noise(x)) for trial in trials))


def _step(side: int) -> int:
    return side // _MOST_POINTS_A_SIDE + 1


def _thinned(pixels: Array) -> Array:
    """Take every few pixels, so that a large input costs little more than a small one."""
    return pixels[:: _step(pixels.shape[0]), :: _step(pixels.shape[1])]
