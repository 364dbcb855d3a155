"""How the values of a tensor fall on the grid that it is quantized to."""

import math

import numpy as np

from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array

_BINS = 128
# How far a histogram goes past the grid: a share of an integer range, or octaves.
_MARGIN, _MARGIN_OCTAVES = 0.25, 3


class Spread:
    """A histogram in steps of a grid: of the values on integers, of log2 magnitudes on floats."""

    def __init__(self, number_format: NumberFormat) -> None:
        self.format = number_format
        if number_format.is_float:
            smallest = float(number_format.onnx_type.tiny) * float(number_format.onnx_type.eps)
            low, high = math.log2(smallest), math.log2(number_format.highest)
            self.edges = np.linspace(low - _MARGIN_OCTAVES, high + _MARGIN_OCTAVES, _BINS + 1)
        else:
            levels = number_format.highest - number_format.lowest + 1
            margin, width = math.ceil(levels * _MARGIN), math.ceil(levels / _BINS)
            low, high = number_format.lowest - margin, number_format.highest + margin + 1
            self.edges = np.arange(low, high + width, width) - 0.5
        self.counts = np.zeros(len(self.edges) - 1, np.int64)
        self._total = self._clipped = 0

    @property
    def clipped_percent(self) -> float:
        return 100 * self._clipped / max(self._total, 1)

    def add(self, steps: Array) -> None:
        """Count values that were divided by the scale. The outer bins take all beyond them."""
        steps = steps[~np.isnan(steps)]
        # An integer within half a step of the end is only rounded.
        slack = 0 if self.format.is_float else 0.5
        is_beyond = (steps < self.format.lowest - slack) | (steps > self.format.highest + slack)
        self._total += steps.size
        self._clipped += int(is_beyond.sum())
        places = np.log2(np.abs(steps[steps != 0])) if self.format.is_float else steps
        start, width = float(self.edges[0]), float(self.edges[1] - self.edges[0])
        bins = np.clip((places - start) / width, 0, len(self.counts) - 1).astype(np.intp)
        self.counts += np.bincount(bins, minlength=len(self.counts))
