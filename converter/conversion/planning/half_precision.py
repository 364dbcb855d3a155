"""Which nodes compute in a 16-bit float."""

import onnx_ir as ir

from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import (
    MOVING_OPS,
    computed_floats,
    fed_inputs,
    inputs_of,
    is_contrib_op,
    is_float32,
    is_op,
    name_of,
    opset_of,
)
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import LayerPlan, Plan, Reason
from onnxq.passes.core.schemas import retypable_slots
from onnxq.targets.shapes import bias_add

# CUDA has no float32 kernel for these, and no 16-bit one for those. Schemas say neither.
_HALF_ONLY_OPS = ("GroupQueryAttention", "QMoE", "SparseAttention")
_FLOAT32_ONLY_OPS = ("ConvTransposeWithDynamicPads", "GridSample")


def plan_half_precision(model: ir.Model, plan: Plan, scheme: Scheme) -> None:
    """Fill in `plan.half_nodes` and `plan.float32`, and give float32 to layers that need it."""
    plan.half_nodes, plan.float32 = [], {}
    if scheme.half_type is None:
        return
    half = FLOAT_TYPES[scheme.half_type]
    in_half = set(fed_inputs(model) if plan.io_type == half.name else ())
    integer_nodes = set(plan.integer_nodes)
    reasons = plan.blocklist | (plan.skipped if scheme.is_cast else {})
    products = fused_biases(model, scheme)
    for add, product in products.items():
        if reason := reasons.get(product) or reasons.get(add):
            reasons.setdefault(product, reason)
            reasons.setdefault(add, reason)
    for node in model.graph.all_nodes():
        name, entry = name_of(node), plan.layers.get(name_of(node))
        leader = plan.layers.get(products.get(name, name))
        if name in integer_nodes or not _wants_half(leader, scheme):
            continue
        reason = reasons.get(name) or scheme.target.obstacle(node, half.name)
        if not any(map(is_float32, inputs_of(node))):
            is_half = any(value.dtype == half.onnx_type for value in inputs_of(node))
            if entry and entry.precision == half.name and not is_half:
                _keep_float32(entry, entry.reason or "its type is unknown")
            if reason and any(map(is_float32, node.outputs)):
                plan.float32[name] = reason
            continue
        slots = retypable_slots(node, opset_of(model), half.onnx_type)
        if not reason and (not slots or is_contrib_op(node, *_FLOAT32_ONLY_OPS)):
            reason = f"the operator does not take {half.name} here"
        if reason:
            plan.float32[name] = reason
            if entry and entry.precision == half.name:
                _keep_float32(entry, reason)
        elif not _follows_inputs(node) or _has_half_source(node, in_half):
            in_half.update(node.outputs)
            plan.half_nodes.append(name)


def _keep_float32(entry: LayerPlan, text: str) -> None:
    entry.change_to("fp32", Reason(entry.reason_code or "accuracy", text))


def half_kernels(model: ir.Model, plan: Plan, scheme: Scheme) -> set[str]:
    """Return the nodes that keep a 16-bit float when all that is between layers gives it up."""
    nodes = (x for x in model.graph.all_nodes() if is_contrib_op(x, *_HALF_ONLY_OPS))
    return {*plan.layers, *fused_biases(model, scheme), *map(name_of, nodes)}


def fused_biases(model: ir.Model, scheme: Scheme) -> dict[str, str]:
    """Return the layer of each Add that must have its type, since a Cast would part the two."""
    layers = layers_of(model) if scheme.target.kernels.fuses_as_written else {}
    return {name_of(add): name for name, x in layers.items() if (add := bias_add(x.output))}


def _wants_half(entry: LayerPlan | None, scheme: Scheme) -> bool:
    if entry is not None and entry.precision in FLOAT_TYPES:
        return entry.precision == scheme.half_type
    if entry is not None and entry.quantizes_inputs and scheme.is_integer:
        return scheme.has_half_scales
    return scheme.is_cast or scheme.fallback == "fp16"


def _follows_inputs(node: ir.Node) -> bool:
    """Tell whether casting `node` would only move a Cast, and round earlier than is needed."""
    return is_op(node, "Cast", *MOVING_OPS) or not any(map(is_float32, node.outputs))


def _has_half_source(node: ir.Node, in_half: set[ir.Value]) -> bool:
    sources = computed_floats(node)
    return not sources or not in_half.isdisjoint(sources)
