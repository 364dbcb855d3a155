"""The account of a result's size: which weights stayed wide, and why."""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.passes.core.graph import is_float, name_of
from onnxq.passes.core.layers import is_layer
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.weights import constants_of, is_narrow, is_weight, size_of

_TELLING_SHARE = 0.05


@dataclass(frozen=True)
class WideWeights:
    percent: float
    """Of all the model's weights."""
    reason: str
    names: list[str]
    """The largest first."""


def wide_weights_of(prepared: ir.Model, plan: Plan) -> list[WideWeights]:
    """Return the groups, the largest first; none if they are too few to matter."""
    # A scalar is a constant of a formula, such as an epsilon.
    weights = [value for value in constants_of(prepared) if is_float(value) and size_of(value) > 1]
    groups: dict[str, list[ir.Value]] = defaultdict(list)
    is_quantized = PRECISIONS[plan.precision].is_quantized
    narrow_readers = set(plan.embeddings if is_quantized else plan.half_nodes)
    for value in sorted(weights, key=size_of, reverse=True):
        if reason := _reason_of(value, plan, narrow_readers):
            groups[reason].append(value)
    total = sum(map(size_of, weights))
    found = [
        WideWeights(100 * sum(map(size_of, values)) / total, reason, [*map(name_of, values)])
        for reason, values in groups.items()
    ]
    if plan.precision == "fp32" or sum(x.percent for x in found) <= 100 * _TELLING_SHARE:
        return []
    return sorted(found, key=lambda x: -x.percent)


def _reason_of(value: ir.Value, plan: Plan, narrow_readers: set[str]) -> str:
    if is_narrow(value, PRECISIONS[plan.precision]) or plan.node_formats:
        return ""
    if entry := plan.other_weights.get(name_of(value)):
        is_as_asked = entry.precision == plan.precision or PRECISIONS[entry.precision].is_quantized
        return "" if is_as_asked else entry.reason or "set in the plan"
    wide_uses = (use for use in value.uses() if use.node.name not in narrow_readers)
    return next(filter(None, (_reason_at(value, *use, plan) for use in wide_uses)), "")


def _reason_at(value: ir.Value, node: ir.Node, index: int, plan: Plan) -> str:
    name, is_cast = name_of(node), not PRECISIONS[plan.precision].is_quantized
    if is_layer(node) and index < 2:
        layer = plan.layers[name]
        is_quantized = layer.weight_format if index else layer.quantizes_inputs
        if is_quantized or layer.reason:
            return "" if is_quantized else layer.reason
    if reason := plan.skipped.get(name) or (is_cast and plan.float32.get(name)):
        return reason
    if not is_weight(value) or is_layer(node):
        return "biases, norms and other small tensors"
    return "tables too few to be worth a trial, or that the plan leaves out"
