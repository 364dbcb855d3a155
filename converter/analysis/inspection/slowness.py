"""The layers that a target would load, but not run on a fast kernel."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.analysis.inspection.fusions import unfused
from onnxq.analysis.inspection.refusals import Finding
from onnxq.analysis.precisions import dequantizer_of, precision_of
from onnxq.passes.core.graph import (
    input_at,
    inputs_of,
    is_constant,
    is_op,
    operand,
    rank_of,
    sole_consumer,
    static_shape,
)
from onnxq.passes.core.layers import is_layer, kernel_output
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.targets.rules import Breach, reconversion
from onnxq.targets.target import Target


def slow_layers(model: ir.Model, target: Target) -> Iterator[Finding]:
    for node in model.graph.all_nodes():
        if is_layer(node) and (message := _slowness(node, target)):
            yield node, Breach(message, "slow")
    if target.kernels.fuses_as_written:
        yield from unfused(model, target)


def _slowness(layer: ir.Node, target: Target) -> str:
    precision = precision_of(layer)
    if cause := target.kernels.slow_precisions.get(precision):
        return f"{precision} is no faster on {target.title}, which {cause}."
    if precision in INTEGER_PRECISIONS and layer.op_type not in target.kernels.integer_layers:
        lack = f"{target.title} has no {precision} kernel for {layer.op_type}."
        return f"{lack} Leave it out with --skip-op."
    if precision in INTEGER_PRECISIONS and (cause := _integer_obstacle(layer, target)):
        slow = f"{target.title} runs an {precision} {layer.op_type} in float {cause}."
        return f"{slow} {reconversion(target.name)}"
    return ""


def _integer_obstacle(layer: ir.Node, target: Target) -> str:
    dequantizer = dequantizer_of(operand(layer, 0))
    is_dynamic = dequantizer and is_op(operand(dequantizer, 0).producer(), "DynamicQuantizeLinear")
    if is_dynamic and layer.op_type not in target.kernels.dynamic_layers:
        return "when its range is measured at run time"
    if layer.op_type in target.kernels.requantizing_layers and not _is_requantized(layer):
        return "unless a QuantizeLinear follows"
    if target.kernels.has_int32_biases and _has_float_bias(layer):
        return "because of its float bias"
    return ""


def _has_float_bias(layer: ir.Node) -> bool:
    """Tell whether the layer is, or is first merged into, a Gemm whose bias stays a float."""
    if is_op(layer, "Gemm"):
        return is_constant(input_at(layer, 2)) and not _is_requantized(layer)
    add = sole_consumer(result := layer.outputs[0])
    if not is_op(add, "Add") or not is_op(layer, "MatMul"):
        return False
    if not any(is_constant(value) and rank_of(value) == 1 for value in inputs_of(add)):
        return False
    # Batches are merged only if their sizes are fixed, behind a Reshape that parts the group.
    return not _is_requantized(add) if rank_of(result) == 2 else static_shape(result) is not None


def _is_requantized(node: ir.Node) -> bool:
    return any(is_op(reader, "QuantizeLinear") for reader in kernel_output(node).consumers())
