"""Number formats, as records, so that no pass branches on their names."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array


@dataclass(frozen=True)
class NumberFormat:
    """A grid of numbers that QuantizeLinear can round to."""

    name: str
    onnx_type: ir.DataType
    lowest: float
    highest: float
    opset: int
    """The first opset that has it with a scale for each channel or block."""
    is_symmetric: bool = True
    """Whether its zero point is fixed, rather than fitted to the range."""
    has_signed_scale: bool = False
    """Whether a scale's sign turns the longer end towards the peak."""

    @property
    def is_float(self) -> bool:
        return self.onnx_type.is_floating_point()

    @property
    def is_wide(self) -> bool:
        """Whether it has more than 8 bits, and so steps to spare."""
        return self.onnx_type.bitwidth > 8

    @property
    def has_dynamic_range(self) -> bool:
        """Whether DynamicQuantizeLinear can round to it."""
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

    def fake_quantize(
        self, values: Array, scale: Array | float, zero_point: Array | int = 0
    ) -> Array:
        """Return what QuantizeLinear and then DequantizeLinear make of `values`."""
        # Ties go to even before the zero point is added, which matters where that is odd.
        steps = values / scale if self.is_symmetric else np.rint(values / scale)
        restored: Array = (self.round(steps + zero_point) - zero_point) * scale
        return restored


_T = ir.DataType
FORMATS = {
    number_format.name: number_format
    for number_format in (
        NumberFormat("uint8", _T.UINT8, 0, 255, 13, is_symmetric=False),
        NumberFormat("uint16", _T.UINT16, 0, 65535, 21, is_symmetric=False),
        NumberFormat("int8", _T.INT8, -127, 127, 13),
        # x86 without VNNI adds two uint8 × int8 products in 16 bits, which this cannot overflow.
        NumberFormat("int7", _T.INT8, -63, 63, 13),
        NumberFormat("int4", _T.INT4, -8, 7, 21, is_symmetric=False),
        NumberFormat("int4_symmetric", _T.INT4, -7, 7, 21),
        NumberFormat("int4_signed", _T.INT4, -8, 7, 21, has_signed_scale=True),
        NumberFormat("e4m3fn", _T.FLOAT8E4M3FN, -448, 448, 19),
        NumberFormat("e4m3fnuz", _T.FLOAT8E4M3FNUZ, -240, 240, 19),
        NumberFormat("e5m2", _T.FLOAT8E5M2, -57344, 57344, 19),
        NumberFormat("e5m2fnuz", _T.FLOAT8E5M2FNUZ, -57344, 57344, 19),
    )
}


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
        FloatType("fp32", _T.FLOAT, 7),
        FloatType("fp16", _T.FLOAT16, 7),
        FloatType("bf16", _T.BFLOAT16, 22),
    )
}
