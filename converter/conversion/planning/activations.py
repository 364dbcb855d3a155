"""Which computed tensors are quantized, and which nodes between layers run on integers."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from onnxq.conversion.planning.chains import IntegerChains
from onnxq.conversion.planning.revision import quantized_layers
from onnxq.conversion.planning.scheme import Scheme
from onnxq.data.flow import tensors_behind
from onnxq.passes.condition.center_channels import OFFSETS_SUFFIX
from onnxq.passes.core.attention import swaps_heads
from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    name_of,
    operand,
    rank_of,
    sole_consumer,
)
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.plan import ActivationPlan, Plan
from onnxq.targets.shapes import are_alike


def plan_activations(model: ir.Model, plan: Plan, scheme: Scheme) -> None:
    """Fill in `plan.activations` and `plan.integer_nodes`, but for the scales."""
    plan.activations, plan.integer_nodes, plan.residual_adds = {}, [], []
    if scheme.activation_format is None:
        return
    if own := scheme.target.placement.own:
        own(model, plan)
        return
    unseen = {*plan.silent, *tensors_behind(model, plan.unexercised)}
    layers = quantized_layers(model, plan)
    if scheme.has_integer_kernels:
        static = [x for x in layers if not is_dynamic(x, scheme, unseen)]
        IntegerChains(scheme, plan.skipped, unseen).plan(model, plan, layers, static)
    for value in (value for layer in layers for value in layer.inputs):
        is_measured = scheme.has_integer_kernels and _wants_dynamic_range(value, scheme, unseen)
        activation = ActivationPlan(scheme.activation_format, is_measured)
        plan.activations.setdefault(name_of(value), activation)
    if scheme.precision.name in scheme.target.placement.skip_precisions:
        _quantize_skips(model, plan, scheme.activation_format, unseen)


def _quantize_skips(model: ir.Model, plan: Plan, grid: str, unseen: set[str]) -> None:
    """Quantize the skip input of each residual Add, so that the kernel can take the Add in."""
    for add, conv, skip in _residuals(model):
        is_quantized = plan.layers[name_of(conv)].quantizes_inputs
        if is_quantized and add.name not in plan.skipped and skip.name not in unseen:
            plan.activations.setdefault(name_of(skip), ActivationPlan(grid))
            plan.residual_adds.append(name_of(add))


def _residuals(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Node, ir.Value]]:
    """Yield each Add that a runtime can fold into a Conv, with that Conv and the skip input.

    The answer rests on the graph alone, so a fallback never quantizes another tensor.
    """
    depths: dict[ir.Value, int] = {}
    for node in model.graph.all_nodes():
        depth = max((depths.get(value, 0) for value in inputs_of(node)), default=0)
        depths.update(dict.fromkeys(node.outputs, depth + is_layer(node)))
        if not is_op(node, "Add"):
            continue
        ends = [value for value in inputs_of(node) if is_op(value.producer(), "Conv")]
        ends = [value for value in ends if sole_consumer(value) is node]
        if not ends:
            continue
        main = max(ends, key=depths.__getitem__)
        [skip] = (value for value in inputs_of(node) if value is not main)
        if (conv := main.producer()) and not is_constant(skip) and are_alike(main, skip):
            yield node, conv, skip


def is_dynamic(layer: Layer, scheme: Scheme, unseen: Collection[str] = ()) -> bool:
    return any(_wants_dynamic_range(value, scheme, unseen) for value in layer.inputs)


def _wants_dynamic_range(value: ir.Value, scheme: Scheme, unseen: Collection[str]) -> bool:
    if is_constant(value):
        return False
    if value.name in unseen:
        return True
    readers = [node for node in value.consumers() if is_layer(node)]
    if any(node.op_type not in scheme.dynamic_layers for node in readers):
        return False
    if scheme.config.activations == "auto":
        return _holds_tokens(value)
    return scheme.config.activations == "dynamic"


def _holds_tokens(value: ir.Value) -> bool:
    """Tell whether `value` has a row for each token. Their range varies much between samples."""
    if rank_of(value) != 2:
        return True
    producer = value.producer()
    if is_op(producer, "Mul") and is_constant(producer.inputs[1]):
        return _holds_tokens(operand(producer, 0))  # Smoothing has come between.
    if is_op(producer, "Sub") and OFFSETS_SUFFIX in name_of(operand(producer, 1)):
        return _holds_tokens(operand(producer, 0))
    if not is_op(producer, "Reshape", "Flatten"):
        return False
    return rank_of(source := operand(producer, 0)) == 3 or swaps_heads(source.producer())
