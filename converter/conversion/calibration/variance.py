"""How far each channel of a tensor moves about its own mean."""

import math

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.passes.core.graph import Array

_VALUES_OF_A_RUN = 2**13
_MOST_ROWS_OF_A_RUN = 64
_FEWEST_ROWS = 16
# Past so many rows, one run in a few is enough.
_AMPLE_ROWS, _RUNS_APART = 512, 5
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_ONES = np.ones(_MOST_ROWS_OF_A_RUN)


class ChannelVariance(Collector):
    """Sums over a few rows of each run, taken about the first row so that no digits cancel."""

    def __init__(self, axis: int) -> None:
        self._axis, self._rows, self._runs = axis, 0, 0
        self._sums: Array = np.zeros((3, 0))
        """The first row, and the sums of the others' distances from it and of their squares."""

    @property
    def is_usable(self) -> bool:
        is_known = self._rows >= _FEWEST_ROWS and np.isfinite(self._sums).all()
        return bool(is_known and self.variance.any())

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums[0] + self._sums[1] / self._rows)

    @property
    def variance(self) -> Array:
        return np.asarray(
            np.maximum(self._sums[2] - self._sums[1] ** 2 / self._rows, 0) / self._rows
        )

    @property
    def energy(self) -> Array:
        return np.asarray(self.mean**2 + self.variance)

    def add(self, values: Array) -> None:
        self._runs += 1
        if not values.size or (self._rows >= _AMPLE_ROWS and self._runs % _RUNS_APART):
            return
        values = values.reshape(-1, 1) if values.ndim < 2 else values
        axis = self._axis % values.ndim
        stacked = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
        outer, channels, inner = stacked.shape
        count = min(outer * inner, _MOST_ROWS_OF_A_RUN, _VALUES_OF_A_RUN // channels + 1)
        if count == outer * inner:
            rows = stacked.swapaxes(1, 2).astype(np.float64, order="C").reshape(count, channels)
        else:
            places = np.arange(self._rows, self._rows + count) * _GOLDEN_RATIO % 1 * outer * inner
            before, after = np.divmod(places.astype(int), inner)
            # A channel at a time, since a row's values lie far apart.
            picked = stacked[0].take(after, 1).T if outer == 1 else stacked[before, :, after]
            rows = picked.astype(np.float64)
        if not self._rows:
            self._sums = np.zeros((3, channels))
            self._sums[0] = rows[0]
        if channels == self._sums.shape[1]:
            rows -= self._sums[0]
            ones = _ONES[:count]
            self._sums[1] += ones @ rows
            self._sums[2] += ones @ np.square(rows, out=rows)
        else:
            self._sums[:] = np.nan
        self._rows += count
