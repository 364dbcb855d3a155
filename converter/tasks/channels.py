"""Each channel's noise against its variation: about its own mean, and from sample to sample."""

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.metrics import decibels
from onnxq.tasks.verdict import FEWEST_ROWS

# Fewer values show no channel's own variation, so all channels are then taken as one.
_FEWEST_VALUES = 4
_MOST_CHANNELS = 2**18
# Few enough for their float64 copies to stay in the cache.
_VALUES_AT_ONCE = 2**17
_FOLLOWED_VALUES = 2**15
# A channel that varies less, against its size, is a constant with float32's noise on it.
_STEADY = 1e-12
# Rounding spreads its noise over all channels. So a channel is lost if its noise is about its
# variation, is many times that of most channels, and comes from more than a few values.
_LOST_SHARE, _OUTLYING = 0.9, 10


class CenteredMeter:
    def __init__(self, floor: float = 0) -> None:
        """A channel counts as if its standard deviation were at least `floor`."""
        self._floor = floor
        self._sums: Array | None = None
        """For each channel: the count, the sum, the sum of squares, the noise and the deviation."""

    def add(self, want: Array, got: Array) -> None:
        """Take [values, channels]. A value counts where both are finite."""
        if not want.size:
            return
        if want.shape[1] > _MOST_CHANNELS:
            want, got = want.reshape(-1, 1), got.reshape(-1, 1)
        sums, step = np.zeros((5, want.shape[1])), max(_VALUES_AT_ONCE // want.shape[1], 1)
        for start in range(0, len(want), step):
            sums += _sums(want[start : start + step], got[start : start + step])
        if self._sums is not None and self._sums.shape != sums.shape:  # That axis is a length.
            self._sums, sums = (x.sum(1, keepdims=True) for x in (self._sums, sums))
        self._sums = sums if self._sums is None else self._sums + sums

    def result(self, *, is_pooled: bool = False) -> float:
        """Return the SQNR in dB. Unless pooled, a loud channel weighs no more than another."""
        count, signal, noise, _ = self._channels()
        own = np.where(signal > 0, np.maximum(signal, count * self._floor**2), 0)
        # A channel that is all noise counts as lost, and no more. One that is all zeros has no say.
        ratios = np.minimum(noise[own > 0] / own[own > 0], 1)
        pooled = noise.sum() / max(signal.sum(), 1e-300)
        found = decibels(1, max(pooled, ratios.mean() if ratios.size and not is_pooled else 0))
        return np.inf if found is None else found

    def lost(self, least_error: float) -> list[int]:
        """Return the channels that are lost, of those with at least this root mean square error."""
        count, signal, noise, deviation = self._channels()
        usual = np.quantile(noise[signal > 0], 0.25) if signal.any() else np.inf
        least = np.maximum(_LOST_SHARE * signal, least_error**2 * count)
        is_lost = (noise > least) & (noise > _OUTLYING * usual)
        return [*map(int, np.flatnonzero(is_lost & (deviation**2 >= _FEWEST_VALUES * noise)))]

    def _channels(self) -> tuple[Array, Array, Array, Array]:
        sums = np.zeros((5, 1)) if self._sums is None else self._sums
        if sums[0].max(initial=0) < _FEWEST_VALUES:
            sums = sums.sum(1, keepdims=True)
        count, _, squares, noise, deviation = sums
        return count, _variation(sums, if_steady=squares), noise, deviation


class ChangeMeter:
    """Follows each place through the samples, so that a pattern which they all share is no signal.

    A fixed camera's depth and a skeleton's usual pose are such patterns.
    """

    def __init__(self, floor: float) -> None:
        self._floor = floor
        self._sums: Array = np.zeros(0)
        self._shapes: set[tuple[int, ...]] = set()

    def add(self, want: Array, got: Array) -> None:
        """Take [rows, places, channels]. Of a large output, only some places count."""
        self._shapes.add(want.shape[1:])
        if len(self._shapes) == 1 and want.shape[2] <= _MOST_CHANNELS:
            step = want[0].size // _FOLLOWED_VALUES | 1
            sums = _sums(*(x[:, ::step].reshape(len(x), -1) for x in (want, got)))
            sums = sums.reshape(len(sums), -1, want.shape[2])
            self._sums = self._sums + sums if self._sums.size else sums

    def lost_share(self) -> float:
        """Return how much of the change between samples the worse half of the channels loses."""
        if len(self._shapes) != 1 or not self._sums.size or self._sums[0].max() < FEWEST_ROWS:
            return 0.0
        count, _, _, noise, _ = self._sums
        variation = _variation(self._sums, if_steady=0)
        # A place that never changes has nothing to lose.
        lost, there = np.minimum(noise, variation).sum(0), variation.sum(0)
        shares = np.sort(
            lost[there > 0] / np.maximum(there, count.sum(0) * self._floor**2)[there > 0]
        )
        return float(shares[len(shares) // 2 :].mean()) if shares.size else 0.0


def _variation(sums: Array, if_steady: Array | float) -> Array:
    count, total, squares, *_ = sums
    variation = squares - total**2 / np.maximum(count, 1)
    return np.where(variation > _STEADY * squares, variation, if_steady)


def _sums(want: Array, got: Array) -> Array:
    counts, counted = np.full(want.shape[1], len(want)), np.isfinite(want) & np.isfinite(got)
    if not counted.all():
        counts, want, got = counted.sum(0), np.where(counted, want, 0), np.where(counted, got, 0)
    want = want.astype(np.float64)
    errors = np.abs(want - got)
    squares = (np.einsum("ij,ij->j", x, x) for x in (want, errors))
    return np.array([counts, want.sum(0), *squares, errors.sum(0)])
