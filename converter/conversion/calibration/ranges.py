"""The extremes of a tensor, whole and by channel."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.passes.core.graph import Array


@dataclass
class Range(Collector):
    """The finite extremes of all values seen."""

    tracks_faintest: bool = False
    low: float = math.inf
    high: float = -math.inf
    faintest: float = math.inf
    """The smallest magnitude but zero, if tracked."""

    @property
    def is_seen(self) -> bool:
        return self.low <= self.high

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0.0)

    def add(self, values: Array) -> None:
        if not values.size:
            return
        low, high = float(np.minimum.reduce(values, None)), float(np.maximum.reduce(values, None))
        if not math.isfinite(high - low):
            self.add(values[np.isfinite(values)])
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self.tracks_faintest:
            least = np.abs(values).min(where=values != 0, initial=np.inf)
            self.faintest = min(self.faintest, float(least))


@dataclass
class RowPeaks(Range):
    """The extremes of each row's largest value. A Softmax minds only the values near that."""

    axis: int = -1

    def add(self, values: Array) -> None:
        if values.size:
            super().add(values.max(self.axis))


class ChannelProfile(Collector):
    """Each channel's mean and mean square, and its range in each run. A range includes zero."""

    # A loop shows a tensor many times in a run. Later turns widen the earlier ranges.
    _MOST_RUNS = 64

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self.count = self._runs = 0
        self._sums: Array = np.zeros(1)
        self._squares: Array = np.zeros(())
        self._extremes: list[Array] = []

    @property
    def is_usable(self) -> bool:
        return self.count > 0 and bool(np.isfinite(self._squares).all() and self._squares.any())

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    @property
    def energy(self) -> Array:
        return self._squares / self.count

    @cached_property
    def depths(self) -> Array:
        """[runs, channels]: how far each channel went below zero."""
        return np.array([depth for depth, _ in self._extremes])

    @cached_property
    def heights(self) -> Array:
        return np.array([height for _, height in self._extremes])

    def add(self, values: Array) -> None:
        if not values.size or not -values.ndim <= self._axis < values.ndim:
            return
        axis = self._axis % values.ndim
        stacked = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
        if self.count and len(self._squares) != stacked.shape[1]:
            self._squares[:] = np.nan
            return
        extremes = np.maximum([-stacked.min((0, 2)), stacked.max((0, 2))], 0)
        if self._runs < self._MOST_RUNS:
            self._extremes.append(extremes)
        else:
            earlier = self._extremes[self._runs % self._MOST_RUNS]
            np.maximum(earlier, extremes, out=earlier)
        self._runs += 1
        self._sums = self._sums + np.einsum("icj->c", stacked)
        self._squares = self._squares + np.einsum("icj,icj->c", stacked, stacked)
        self.count += stacked.size // stacked.shape[1]
