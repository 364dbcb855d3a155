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
    account = _Account(plan)
    for value in sorted(weights, key=size_of, reverse=True):
        if reason := account.reason_of(value):
            groups[reason].append(value)
    total = sum(map(size_of, weights))
    found = [
        WideWeights(100 * sum(map(size_of, values)) / total, reason, [*map(name_of, values)])
        for reason, values in groups.items()
    ]
    is_telling = sum(group.percent for group in found) > 100 * _TELLING_SHARE
    return (
        sorted(found, key=lambda x: -x.percent) if is_telling and plan.precision != "fp32" else []
    )


class _Account:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._is_cast = plan, not PRECISIONS[plan.precision].is_quantized
        self._narrow_readers = set(plan.half_nodes if self._is_cast else plan.embeddings)

    def reason_of(self, value: ir.Value) -> str:
        if is_narrow(value, PRECISIONS[self._plan.precision]) or self._plan.node_formats:
            return ""
        if entry := self._plan.other_weights.get(name_of(value)):
            is_as_asked = (
                entry.precision == self._plan.precision or PRECISIONS[entry.precision].is_quantized
            )
            return "" if is_as_asked else entry.reason or "set in the plan"
        return next(filter(None, (self._reason_at(value, *use) for use in value.uses())), "")

    def _reason_at(self, value: ir.Value, node: ir.Node, index: int) -> str:
        plan, name = self._plan, name_of(node)
        if name in self._narrow_readers:
            return ""
        if is_layer(node) and index < 2:
            layer = plan.layers[name]
            is_rounded = layer.weight_format if index else layer.quantizes_inputs
            if is_rounded or layer.reason:
                return "" if is_rounded else layer.reason
        if reason := plan.skipped.get(name) or (self._is_cast and plan.float32.get(name)):
            return reason
        if not is_weight(value) or is_layer(node):
            return "biases, norms and other small tensors"
        return "tables too few to be worth a trial, or that the plan leaves out"
