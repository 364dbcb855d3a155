"""The types that tensors are quantized to, as records. Light enough for `--help` to import."""

import re
from dataclasses import dataclass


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
        ElementType("int4", "INT4", -8, 7, 21, is_symmetric=False),
        ElementType("int4_symmetric", "INT4", -7, 7, 21),
        ElementType("int4_signed", "INT4", -8, 7, 21, has_signed_scale=True),
        ElementType("e4m3fn", "FLOAT8E4M3FN", -448, 448, 19),
        ElementType("e4m3fnuz", "FLOAT8E4M3FNUZ", -240, 240, 19),
        ElementType("e5m2", "FLOAT8E5M2", -57344, 57344, 19),
        ElementType("e5m2fnuz", "FLOAT8E5M2FNUZ", -57344, 57344, 19),
    )
}
