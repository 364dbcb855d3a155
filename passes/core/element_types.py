"""The types that tensors are quantized to, as records. Light enough for `--help` to import."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ScaleType:
    """The one-byte codes that stand for the scales of blocks. `block_scales.py` has the rest."""

    onnx_name: str
    least: float
    highest: float
    outer: Literal["channel", "tensor"] | None
    """What shares the float32 scale that multiplies the codes, if there is one."""
    is_optional: bool = False
    """Whether a weight may have float scales instead."""


_INT8_SCALES = ScaleType("INT8", 1, 127, "channel", is_optional=True)
_E4M3_SCALES = ScaleType("FLOAT8E4M3FN", 2**-9, 448, "tensor")
_E8M0_SCALES = ScaleType("FLOAT8E8M0", 2**-126, 2.0**126, None)


@dataclass(frozen=True)
class ElementType:
    """A grid of numbers that QuantizeLinear can quantize to. `NumberFormat` adds the arithmetic."""

    name: str
    onnx_name: str
    """The name in `onnx.TensorProto` of the type that stores it."""
    lowest: float
    highest: float
    opset: int
    """The first opset that has it with a scale for each channel or block."""
    is_symmetric: bool = True
    """Whether its zero point is fixed, rather than fitted to the range."""
    has_signed_scale: bool = False
    """Whether a scale's sign turns the longer end towards the peak."""
    scale_type: ScaleType | None = None
    """How the scales of its blocks are stored, if not as floats."""
    block_size: int | None = None
    """If the format has only one."""

    @property
    def is_float(self) -> bool:
        return "INT" not in self.onnx_name

    @property
    def bits(self) -> int:
        return int(re.findall(r"\d+", self.onnx_name)[0])


ELEMENT_TYPES = {
    element_type.name: element_type
    for element_type in (
        ElementType("uint8", "UINT8", 0, 255, 13, is_symmetric=False),
        ElementType("uint16", "UINT16", 0, 65535, 21, is_symmetric=False),
        ElementType("int8", "INT8", -127, 127, 13),
        # x86 without VNNI adds two uint8 × int8 products in 16 bits, which this cannot overflow.
        ElementType("int7", "INT8", -63, 63, 13),
        ElementType("int4", "INT4", -8, 7, 21, is_symmetric=False, scale_type=_INT8_SCALES),
        ElementType("int4_symmetric", "INT4", -7, 7, 21),
        ElementType(
            "int4_signed", "INT4", -8, 7, 21, has_signed_scale=True, scale_type=_INT8_SCALES
        ),
        ElementType("e4m3fn", "FLOAT8E4M3FN", -448, 448, 19),
        ElementType("e4m3fnuz", "FLOAT8E4M3FNUZ", -240, 240, 19),
        ElementType("e5m2", "FLOAT8E5M2", -57344, 57344, 19),
        ElementType("e5m2fnuz", "FLOAT8E5M2FNUZ", -57344, 57344, 19),
        ElementType("nvfp4", "FLOAT4E2M1", -6, 6, 23, scale_type=_E4M3_SCALES, block_size=16),
        ElementType("mxfp4", "FLOAT4E2M1", -6, 6, 24, scale_type=_E8M0_SCALES, block_size=32),
    )
}
