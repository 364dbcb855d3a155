"""A histogram that needs no range in advance.

A value's bin is the top 16 bits of its float32, so bins are under 1% wide at every magnitude, and
one pass over the data is enough. Only bins that were hit are stored.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.passes.core.graph import Array

_BINS = 2**16
# Fewer miss the rare large values of a detector: half as many cost UltraFace 5 dB.
_VALUES_OF_A_SAMPLE = 2**14
# Below this, squares in float32 may have vanished.
_LEAST_ENERGY = 1e-25
_PENDING_VALUES = 2**17
_PENDING_SAMPLES = 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Distribution:
    """Values in rising order, each standing for one bin."""

    values: Array
    counts: Array
    shares: Array
    """The counts, with each sample's divided by that sample's energy."""
    widths: Array

    def beyond(self, size: float) -> "Distribution":
        kept = np.abs(self.values) >= size
        return Distribution(*(part[kept] for part in vars(self).values()))


class Histogram(Collector):
    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint16)
        self._masses = np.zeros((2, 0))
        self._pending: list[tuple[Array, complex]] = []
        self._pending_values = self._samples = 0

    def add(self, values: Array) -> None:
        """Count an even spread of one sample's values."""
        flat = values.ravel()
        stride = max(flat.size // _VALUES_OF_A_SAMPLE, 1)
        while flat.size and math.gcd(stride, flat.size) > 1:  # It would skip whole channels.
            stride += 1
        picked = np.ascontiguousarray(flat[self._samples % stride :: stride])
        self._samples += 1
        weight = flat.size / max(picked.size, 1)
        with np.errstate(all="ignore"):
            energy = float(picked @ picked)
        if not _LEAST_ENERGY < energy < math.inf:
            picked = picked[np.isfinite(picked)]
            if not (energy := float(np.square(picked, dtype=np.float64).sum())):
                return
        keys = (picked.view(np.uint32) >> 16).astype(np.uint16)
        # As the two parts of a complex number, the count and the share are added in one pass.
        self._pending.append((keys, complex(weight, 1 / energy)))
        self._pending_values += keys.size
        if self._pending_values >= _PENDING_VALUES or len(self._pending) >= _PENDING_SAMPLES:
            self.flush()

    def distribution(self) -> Distribution:
        """Return the bins but that of zero, which every format holds exactly."""
        self.flush()
        is_kept = (self._keys & 0x7FFF) != 0
        bits = self._keys[is_kept].astype(np.uint32) << 16
        near, far = (edge.view(np.float32).astype(np.float64) for edge in (bits, bits | 0xFFFF))
        # Bin centres would line up with some grids, and make their scales look lossless.
        values = near + (far - near) * ((bits >> 16) * _GOLDEN_RATIO % 1)
        order = np.argsort(values)
        counts, shares = self._masses[:, is_kept][:, order]
        return Distribution(values[order], counts, shares, np.abs(far - near)[order])

    def flush(self) -> None:
        if not self._pending:
            return
        dense = np.zeros(_BINS, complex)
        dense[self._keys] = self._masses[0] + 1j * self._masses[1]
        for keys, masses in self._pending:
            np.add.at(dense, keys, masses)
        hit = np.flatnonzero(dense.real > 0)
        self._keys = hit.astype(np.uint16)
        self._masses = np.stack([dense.real[hit], dense.imag[hit]])
        self._pending, self._pending_values = [], 0
