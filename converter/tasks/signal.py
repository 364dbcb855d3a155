"""Any other model, judged by how much of each output channel's variation it keeps."""

from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.box_layouts import may_be_boxes
from onnxq.tasks.metrics import decibels
from onnxq.tasks.probe import Probe
from onnxq.tasks.task import Task

# Fewer values show no channel's own variation, so all channels are then taken as one.
_FEWEST_VALUES = 4
_MOST_CHANNELS = 2**16
# Few enough for their float64 copies to stay in the cache.
_VALUES_AT_ONCE = 2**17
# A channel that varies less, against its size, is a constant with float32's noise on it.
_STEADY = 1e-12


class Signal(Task):
    name = "signal"
    needs = "nothing"
    good, broken = 20.0, 8.0
    """In dB of centered SQNR. At 20 dB, a regression loses a hundredth of what it explains."""
    index_limits = 13.0, 5.0
    """For indices, of which 95% and 68% are then equal."""
    speech_limits = 10.0, 6.0
    """For warped spectrograms. A voice's second take of a sentence has about 11 dB."""

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self:
        tables = (sorted(x.shape[1:]) for x in probe.floats.values() if x.ndim == 3)
        has_long_table = probe.first.image_shape and any(b > 10 * a > 40 for a, b in tables)
        if not is_named and (has_long_table or may_be_boxes(probe)):
            return cls(
                assumption="the outputs may be boxes, but in no layout that onnxq knows. Name one "
                "with --task detection:LAYOUT, or decode them in --task FILE.py"
            )
        return cls(assumption="" if is_named else "the outputs point to no other")


class CenteredMeter:
    """Accumulates each channel's noise, and its variation about its own mean."""

    def __init__(self) -> None:
        self._sums: Array | None = None
        """For each channel: the count, the sum, the sum of squares and the noise."""

    def add(self, want: Array, got: Array, counted: Array) -> None:
        """Take [values, channels], with flags for those that count."""
        if want.shape[1] > _MOST_CHANNELS:
            want, got, counted = (x.reshape(-1, 1) for x in (want, got, counted))
        sums, step = np.zeros((4, want.shape[1])), max(_VALUES_AT_ONCE // want.shape[1], 1)
        for rows in (slice(start, start + step) for start in range(0, len(want), step)):
            sums += _sums(want[rows], got[rows], counted[rows])
        if self._sums is not None and self._sums.shape != sums.shape:  # That axis is a length.
            self._sums, sums = (x.sum(1, keepdims=True) for x in (self._sums, sums))
        self._sums = sums if self._sums is None else self._sums + sums

    def result(self, *, is_pooled: bool = False) -> float | None:
        """Return the SQNR in dB. Unless pooled, a loud channel weighs no more than another."""
        sums = np.zeros((4, 1)) if self._sums is None else self._sums
        if sums[0].max(initial=0) < _FEWEST_VALUES:
            sums = sums.sum(1, keepdims=True)
        count, total, squares, noise = sums[:, sums[0] > 0]
        variation = squares - total**2 / count
        signal = np.where(variation > _STEADY * squares, variation, squares)
        if not noise.any():
            return None
        # A channel that is all noise counts as lost, and no more. One that is all zeros has no say.
        ratios = np.minimum(noise[signal > 0] / signal[signal > 0], 1)
        pooled = noise.sum() / max(signal.sum(), 1e-300)
        return decibels(1, max(pooled, ratios.mean() if ratios.size and not is_pooled else 0))


def _sums(want: Array, got: Array, counted: Array) -> Array:
    counts = np.full(want.shape[1], len(want))
    if not counted.all():
        counts, want, got = counted.sum(0), np.where(counted, want, 0), np.where(counted, got, 0)
    want = want.astype(np.float64)
    squares = (np.einsum("ij,ij->j", x, x) for x in (want, want - got))
    return np.array([counts, want.sum(0), *squares])
