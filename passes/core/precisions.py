"""The precisions that users ask for, as records, so that no code branches on their names.

Light enough for `--help` to import.
"""

from dataclasses import dataclass

from onnxq.passes.core.element_types import ELEMENT_TYPES


@dataclass(frozen=True)
class Precision:
    """What a `--precision` does to a layer, unless the target or `--fp8-params` has its own way."""

    name: str
    weights: str | None = None
    activations: str | None = None
    block_size: int | None = None
    """How many weights share a scale, if not a whole channel."""
    purpose: str = ""

    @property
    def is_quantized(self) -> bool:
        """Whether it has scales. Otherwise layers compute in the float type of this name."""
        return self.weights is not None

    @property
    def has_integer_weights(self) -> bool:
        return self.weights is not None and not ELEMENT_TYPES[self.weights].is_float

    @property
    def is_float8(self) -> bool:
        element = ELEMENT_TYPES.get(self.weights or "")
        return element is not None and element.is_float and element.bits == 8

    @property
    def is_float4(self) -> bool:
        element = ELEMENT_TYPES.get(self.weights or "")
        return element is not None and element.is_float and element.bits == 4

    @property
    def is_integer(self) -> bool:
        """Whether layers run in integer kernels."""
        return self.has_integer_weights and self.activations is not None

    @property
    def alternatives(self) -> list[str]:
        """The weight-only precisions that a single layer may take instead."""
        others = [p for p in PRECISIONS.values() if p.weights and not p.activations and p != self]
        if self.activations:
            return [other.name for other in others if other.weights == self.weights]
        if self.is_float4:
            return ["int8_weight"]
        return [x.name for x in others if x.has_integer_weights and self.has_integer_weights]


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp32", purpose="A baseline that is only simplified."),
        Precision("fp16", purpose="GPUs."),
        Precision("bf16", purpose="Accelerators with bfloat16."),
        Precision("fp8", "e4m3fn", "e4m3fn", purpose="Accelerators with float8."),
        Precision("fp8_weight", "e4m3fn", purpose="Float8 accelerators, with no data."),
        Precision("int8", "int8", "uint8", purpose="Speed on a CPU. It needs data."),
        Precision("w8a16", "int8", "uint16", purpose="Qualcomm's NPU, if int8 loses too much."),
        Precision("int8_weight", "int8", purpose="A small file, with no data."),
        Precision("int4_weight", "int4", block_size=32, purpose="Language models."),
        Precision("nvfp4", "nvfp4", "nvfp4", 16, "NVIDIA's Blackwell, with --target tensorrt."),
        Precision("nvfp4_weight", "nvfp4", None, 16, "Four-bit floats, for tensorrt or openvino."),
        Precision("mxfp4_weight", "mxfp4", None, 32, "Four-bit floats, for openvino."),
    )
}
INTEGER_PRECISIONS = frozenset(name for name, p in PRECISIONS.items() if p.is_integer)
