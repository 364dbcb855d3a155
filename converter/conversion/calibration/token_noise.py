"""What quantizing a whole prompt to one 8-bit range does to each of its tokens."""

import math

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.passes.core.graph import Array

_LEVELS = 255


class TokenNoise(Collector):
    """The mean, over the tokens, of the noise against that token's own energy."""

    def __init__(self) -> None:
        self._shares, self._tokens = 0.0, 0

    @property
    def sqnr_db(self) -> float:
        return -10 * math.log10(self._shares / self._tokens) if self._shares else math.inf

    def add(self, values: Array) -> None:
        if values.ndim < 2 or not values.size:
            return
        rows = values.reshape(-1, values.shape[-1])
        step = (float(rows.max(initial=0)) - float(rows.min(initial=0))) / _LEVELS
        energies = np.einsum("ij,ij->i", rows, rows) / rows.shape[1]
        shares = np.minimum(step**2 / 12 / energies[energies > 0], 1)
        self._shares += float(np.nan_to_num(shares).sum())
        self._tokens += len(shares)
