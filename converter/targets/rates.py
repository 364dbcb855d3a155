"""What each kind of work takes in a runtime, as `benchmarks/kernel_costs.py` measures it."""

import operator
from typing import NamedTuple


class Work(NamedTuple):
    """Counts, or the nanoseconds that one of each takes on two cores."""

    dense_macs: float = 0
    depthwise_macs: float = 0
    weights: float = 0
    results: float = 0
    """Values that layers write."""
    layers: float = 0
    elements: float = 0
    """Values that the elementwise nodes between layers write."""
    crossings: float = 0
    """Values that are quantized or dequantized, and so change their layout too."""

    def nanoseconds(self, rates: "Work") -> float:
        return float(sum(map(operator.mul, self, rates)))


class Rates(NamedTuple):
    in_float: Work
    in_integers: Work
