"""Which constants of a graph are learned, and whether a gradient can reach them."""

import numpy as np
import onnx_ir as ir

from onnxq.finetuning.running.kernels import untrainable
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import (
    all_values,
    array_of,
    is_constant,
    is_float32,
    is_op,
    reads_of,
    subgraphs_of,
)
from onnxq.passes.core.layers import layers_of

_NORMS = (
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "RMSNormalization",
)
_STEP_FUNCTIONS = ("Ceil", "Floor", "Hardmax", "QuantizeLinear", "Round", "Sign")


def trainable_constants(model: ir.Model) -> list[ir.Value]:
    """Return the weights and biases of layers and norms, unless they serve another purpose too."""
    slots = set()
    for layer in layers_of(model).values():
        slots |= {*((layer.node, index) for index in range(3)), layer.bias_slot}
    for node in model.graph.all_nodes():
        if is_op(node, *_NORMS):
            slots |= {(node, 1), (node, 2)}
        # A bias that is an Add of its own, as after a convolution with a broadcast shape.
        elif is_op(node, "Add") and any(is_op(n, "Conv") for n in node.predecessors()):
            slots |= {(node, 0), (node, 1)}
    return [
        value
        for value in all_values(model)
        if is_constant(value) and is_float32(value) and value.uses()
        if all((use.node, use.idx) in slots for use in value.uses())
        if not value.is_graph_output() and np.isfinite(array_of(value)).all()
    ]


def require_gradient(model: ir.Model, label: str) -> None:
    """Refuse a model whose outputs tell nothing about how any weight should change."""
    weights = {layer.weight for layer in layers_of(model).values()} - {None}
    weights |= set(trainable_constants(model))
    if not weights:
        raise OnnxqError(
            f"{label} has no Conv, MatMul, Gemm or norm with stored weights, so there is nothing "
            "to train. Use `onnxq convert`."
        )
    waiting, seen, blockers = list(model.graph.outputs), set(), []
    while waiting:
        if (value := waiting.pop()) in weights:
            return
        if value in seen or (node := value.producer()) is None:
            continue
        seen.add(value)
        if _is_float(value) and not is_op(node, *_STEP_FUNCTIONS):
            waiting += [*reads_of(node), *(v for g in subgraphs_of(node) for v in g.outputs)]
        elif any(map(_is_float, reads_of(node))) and not is_op(node, "Shape", "Size"):
            blockers.append(node)
        elif not is_op(node, "Shape", "Size"):
            waiting += [value for value in reads_of(node) if not _is_float(value)]
    if blockers:
        raise untrainable(
            blockers[0], "it has no gradient, and no weight reaches an output past it"
        )
    raise OnnxqError(f"No output of {label} depends on a weight, so there is nothing to train.")


def _is_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()
