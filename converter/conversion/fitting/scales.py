"""From a range to a scale and a zero point."""

import numpy as np

from onnxq.passes.core.formats import NumberFormat
from onnxq.passes.core.graph import Array
from onnxq.targets.target import Target

_SMALLEST_SCALE = 1e-30


def parameters_for(
    low: Array, high: Array, grid: NumberFormat, *, is_half: bool, floor: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return float32 scales and zero points whose grid covers the range and holds zero exactly.

    With `is_half`, the scales are float16 numbers, since the file will store them as such.
    """
    low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
    if grid.is_symmetric:
        exact = np.maximum(-low, high) / grid.highest
    else:
        exact = (high - low) / (grid.highest - grid.lowest)
    exact = np.maximum(np.where(exact > 0, exact, 1.0), np.maximum(floor, _SMALLEST_SCALE))
    scale = np.asarray(_rounded_up_to_half(exact) if is_half else exact, np.float32)
    if grid.is_symmetric:
        return scale, np.zeros_like(scale)
    return scale, grid.round(grid.lowest - low / scale)


def least_scale(grid: NumberFormat, target: Target) -> float:
    """Return the scale of the narrowest range that the target takes, with a margin for float32."""
    return 1.001 * target.support.least_range / (grid.highest - grid.lowest)


def _rounded_up_to_half(scale: Array) -> Array:
    half = np.minimum(scale, np.finfo(np.float16).max / 2).astype(np.float16)
    return np.where(half < scale, np.nextafter(half, np.float16(np.inf)), half)
