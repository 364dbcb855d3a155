"""The form in which a weight that has a kernel is the right operand of a standard layer."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from onnxq.passes.core.editor import Pass, run_passes
from onnxq.passes.core.graph import inputs_of, is_contrib_op, is_op, operand
from onnxq.passes.core.overlaps import overlapping_weights
from onnxq.passes.core.precisions import PRECISIONS, Precision
from onnxq.passes.core.weights import is_computed_weight
from onnxq.passes.simplify.einsum_to_matmul import EinsumToMatMul
from onnxq.passes.simplify.fold_transposes import FoldTransposes
from onnxq.passes.simplify.swap_operands import SwapOperands
from onnxq.passes.simplify.unfuse_attention import UnfuseAttention
from onnxq.passes.simplify.unfuse_layers import UnfuseLayers
from onnxq.runtime.constants import fold_constants
from onnxq.runtime.named import Named, infer_afresh
from onnxq.runtime.session import Runtime


def store_weights(model: ir.Model, kept: Collection[str], runtime: Runtime, label: str) -> None:
    """Store what is computed from constants alone, unless one of those is `kept`."""
    run_passes(model, FoldTransposes(kept))
    fold_constants(model, runtime, label, kept)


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
        if any(map(is_computed_weight, _hidden_operands(model))):
            store_weights(model, overlapping_weights(model), Runtime(), "the original")
        expose_layers(model, PRECISIONS[precision])
    return Named(model, original.aliases)


def _hidden_operands(model: ir.Model) -> Iterator[ir.Value]:
    """Yield what a node is rewritten for, should it prove to be a stored weight."""
    for node in model.graph.all_nodes():
        if is_op(node, "Einsum") or is_contrib_op(node, "Attention", "FusedMatMul"):
            yield from inputs_of(node)
        elif is_op(node, "MatMul", "Gemm"):
            yield operand(node, 0)
