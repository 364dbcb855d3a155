"""How a tensor is quantized, and the result."""

from dataclasses import dataclass

import numpy as np

from onnxq.passes.core.graph import Array


@dataclass(frozen=True)
class FittedWeight:
    """A rounded weight. Too large for the plan, it travels beside it."""

    values: Array
    scale: Array
    zero_point: Array | None
    axis: int | None
    block_size: int | None = None

    @property
    def parts(self) -> dict[str, Array]:
        """The operands of its DequantizeLinear, by what their names end in."""
        parts = {"quantized": self.values, "scale": self.scale}
        return parts if self.zero_point is None else parts | {"zero_point": self.zero_point}

    def transposed(self) -> "FittedWeight":
        """Return the same rounding of the transposed matrix."""
        values, scale = (np.asarray(x.T, order="C") for x in (self.values, self.scale))
        zero_point = None if self.zero_point is None else np.asarray(self.zero_point.T, order="C")
        axis = None if self.axis is None else 1 - self.axis
        return FittedWeight(values, scale, zero_point, axis, self.block_size)
