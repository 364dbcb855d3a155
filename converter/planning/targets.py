"""What a runtime runs fast, as a table."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxq.passes.core.choices import PRECISIONS


@dataclass(frozen=True)
class Target:
    name: str
    fallbacks: Mapping[str, str]
    """The type of whatever a precision leaves wide."""
    requantising_layers: frozenset[str]
    """Layers whose integer kernel needs a QuantizeLinear on its result."""
    dynamic_layers: frozenset[str]
    """Layers whose integer kernel takes a range that is measured at run time."""
    integer_layers: frozenset[str]
    """Layers that have an integer kernel."""
    joining_ops: frozenset[str]
    """Operators worth running on integers whenever one reader of the result does."""
    averaging_ops: frozenset[str]
    """Operators with an integer kernel and a scale of their own."""
    picking_ops: frozenset[str]
    """Operators that run on integers when input and result share a scale."""


CPU = Target(
    name="cpu",
    fallbacks={name: "fp16" if name.startswith("fp8") else "fp32" for name in PRECISIONS},
    requantising_layers=frozenset({"Conv"}),
    dynamic_layers=frozenset({"MatMul", "Gemm"}),
    integer_layers=frozenset({"Conv", "MatMul", "Gemm"}),
    joining_ops=frozenset({"Add"}),
    averaging_ops=frozenset({"AveragePool", "Concat", "GlobalAveragePool"}),
    picking_ops=frozenset({"Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}),
)
