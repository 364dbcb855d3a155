"""Where the most error is added, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxq.analysis.comparison.layers import LayerError
from onnxq.analysis.comparison.quantizers import QuantizationError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.precisions import INTEGER_PRECISIONS

MOST_SUSPECTS = 6
# A smaller difference may be chance.
TELLING_DB = 3.0
_TELLING_CLIPPED_PERCENT = 0.05
_TELLING_ZEROED_PERCENT = 50.0


@dataclass(frozen=True)
class Suspect:
    """A tensor that is far from the original's, even when all before it is exact."""

    tensor: str
    node: str | None
    """The original's node that makes it, or the layer that it ends. None for a model's input."""
    alias: str | None
    is_layer: bool
    sqnr_db: float
    cause: str


def is_harmed_by_fusion(layer: LayerError) -> bool:
    fused, isolated = layer.fused, layer.isolated
    return bool(fused and isolated and fused.rank < isolated.rank - TELLING_DB)


def layer_cause(layer: LayerError, quantized: Sequence[QuantizationError], is_kernel: bool) -> str:
    """`quantized` are those of the layer's inputs and result. `is_kernel` if the file fuses it."""
    if layer.isolated and is_harmed_by_fusion(layer):
        return f"the runtime's fused kernel; without fusion it has {layer.isolated.in_words}"
    worst = min(quantized, key=lambda error: error.isolated.rank, default=None)
    if worst and layer.isolated and worst.isolated.rank < layer.isolated.rank + TELLING_DB:
        return f"{worst.name} is {quantization_cause(worst)}"
    if layer.precision in FLOAT_TYPES:
        return f"its {layer.precision} weights or arithmetic"
    if is_kernel and layer.precision in INTEGER_PRECISIONS:
        return "its weights, or overflow in its integer kernel"
    return "its weights, or it magnifies its input's quantization error" if worst else "its weights"


def quantization_cause(error: QuantizationError) -> str:
    findings = [f"quantized to {error.format}"]
    if error.holds_mask:
        findings.append("with an attention mask in it")
    if error.clipped_percent >= _TELLING_CLIPPED_PERCENT:
        findings.append(f"{error.clipped_percent:.2f}% of its values clipped")
    if error.zeroed_percent >= _TELLING_ZEROED_PERCENT:
        findings.append(f"{error.zeroed_percent:.0f}% of its values lost to zero")
    return ", ".join(findings)
