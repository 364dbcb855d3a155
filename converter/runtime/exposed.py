"""The form in which a weight that has a kernel is the right operand of a standard layer."""

import onnx_ir as ir

from onnxq.passes.core.editor import Pass, run_passes
from onnxq.passes.core.precisions import PRECISIONS, Precision
from onnxq.passes.simplify.einsum_to_matmul import EinsumToMatMul
from onnxq.passes.simplify.swap_operands import SwapOperands
from onnxq.passes.simplify.unfuse_attention import UnfuseAttention
from onnxq.passes.simplify.unfuse_layers import UnfuseLayers
from onnxq.runtime.named import Named, infer_afresh


def expose_layers(model: ir.Model, precision: Precision) -> None:
    """Each new layer has the name of the node that it was. A 16-bit float needs few of them."""
    passes: list[Pass] = [UnfuseLayers()]
    if precision.is_quantized:
        passes += [UnfuseAttention(), EinsumToMatMul(), SwapOperands()]
    for rewrite in passes:
        if run_passes(model, rewrite):
            infer_afresh(model)


def with_layers_of(original: Named, precision: str) -> Named:
    """Return a copy that has the layers which a conversion to `precision` gives it."""
    model = original.model.clone()
    if precision in PRECISIONS:
        expose_layers(model, PRECISIONS[precision])
    return Named(model, original.aliases)
