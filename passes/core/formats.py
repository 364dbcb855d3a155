"""Number formats: the arithmetic of each element type, and the types that nodes compute in."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.element_types import ELEMENT_TYPES, ElementType
from onnxq.passes.core.graph import Array


@dataclass(frozen=True)
class NumberFormat(ElementType):
    """An element type, with its arithmetic."""

    @property
    def onnx_type(self) -> ir.DataType:
        return ir.DataType[self.onnx_name]

    @property
    def is_wide(self) -> bool:
        """Whether it has more than 8 bits, and so steps to spare."""
        return self.onnx_type.bitwidth > 8

    @property
    def has_dynamic_range(self) -> bool:
        """Whether DynamicQuantizeLinear can quantize to it."""
        return self.onnx_type == ir.DataType.UINT8

    def round(self, values: Array) -> Array:
        """Return the nearest grid points as float32, saturating at the ends."""
        # Clipped first, because ml_dtypes gives NaN or infinity past the ends.
        clipped = np.minimum(np.maximum(values, self.lowest), self.highest, dtype=np.float32)
        rounded: Array = self.store(clipped) if self.is_float else np.rint(clipped)
        return rounded.astype(np.float32, copy=False)

    def spanning(
        self, other: "NumberFormat", scale: Array | float, zero_point: Array | float
    ) -> tuple[Array, Array]:
        """Return the scale and zero point with which it has the range of another unsigned grid."""
        ratio = np.float32(self.highest / other.highest)
        return np.asarray(scale / ratio), np.asarray(np.rint(zero_point * ratio))

    def store(self, grid_points: Array) -> Array:
        """Return grid points in the type that the file holds."""
        return np.asarray(grid_points).astype(self.onnx_type.numpy())

    def quantize(self, values: Array, scale: Array | float, zero_point: Array | int) -> Array:
        """Return what QuantizeLinear makes of `values`, as float32."""
        # Ties go to even before the zero point is added, which matters where that is odd.
        steps = values / scale if self.is_symmetric else np.rint(values / scale)
        return self.round(steps + zero_point)

    def fake_quantize(
        self, values: Array, scale: Array | float, zero_point: Array | int = 0
    ) -> Array:
        """Return what QuantizeLinear and then DequantizeLinear make of `values`."""
        return np.asarray((self.quantize(values, scale, zero_point) - zero_point) * scale)


FORMATS = {name: NumberFormat(**vars(record)) for name, record in ELEMENT_TYPES.items()}


def casts_int4(max_opset: int | None) -> bool:
    """The release of ONNX Runtime that brought opset 23 is the first that does."""
    return max_opset is None or max_opset >= 23


@dataclass(frozen=True)
class FloatType:
    """A type that nodes compute in."""

    name: str
    onnx_type: ir.DataType
    opset: int
    """The first opset in which the weighted layers, and the operators around them, take it."""


FLOAT_TYPES = {
    float_type.name: float_type
    for float_type in (
        FloatType("fp32", ir.DataType.FLOAT, 7),
        FloatType("fp16", ir.DataType.FLOAT16, 7),
        FloatType("bf16", ir.DataType.BFLOAT16, 22),
    )
}
_NAMES = {kind.onnx_type: name for name, kind in (FORMATS | FLOAT_TYPES).items()}
_NAMES[ir.DataType.FLOAT4E2M1] = "e2m1"  # Several formats have it.


def format_of(dtype: ir.DataType) -> NumberFormat:
    """Return the whole range of a type, which other tools use and onnxq's int8 does not."""
    if dtype.is_floating_point():
        highest = float(dtype.max)
        return NumberFormat(_NAMES.get(dtype, dtype.name.lower()), dtype.name, -highest, highest, 0)
    lowest, highest = int(dtype.min), int(dtype.max)
    return NumberFormat(dtype.name.lower(), dtype.name, lowest, highest, 0, is_symmetric=False)
