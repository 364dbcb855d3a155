"""The weights that folding would store more than once, since their slices overlap."""

import math
from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.passes.core.graph import MOVING_OPS, array_of, inputs_of, is_op, name_of, rank_of
from onnxq.passes.core.weights import SMALLEST_WEIGHT, constants_of, is_weight, size_of

_MOST_COPIES = 1.2


@dataclass(frozen=True)
class _View:
    """Values moved out of constants. Equal views, and a matrix's transpose, are stored once."""

    number: int
    weights: frozenset[ir.Value]


def overlapping_weights(model: ir.Model) -> set[str]:
    numbers: dict[object, int] = {}

    def view(recipe: object, weights: frozenset[ir.Value]) -> _View:
        return _View(numbers.setdefault(recipe, len(numbers)), weights)

    views = {}
    for value in constants_of(model):
        recipe = value if size_of(value) >= SMALLEST_WEIGHT else array_of(value).tobytes()
        views[value] = view(recipe, frozenset([value] if is_weight(value) else []))
    for node in model.graph.all_nodes():
        if not is_op(node, *MOVING_OPS) or not all(v in views for v in inputs_of(node)):
            continue
        sources = tuple(views[value] for value in inputs_of(node))
        settings = repr(sorted((name, x.value) for name, x in node.attributes.items()))
        weights = frozenset().union(*(source.weights for source in sources))
        for index, value in enumerate(node.outputs):
            is_tied = is_op(node, "Transpose") and rank_of(value) == 2
            step = (node.op_type, settings, sources, index)
            views[value] = sources[0] if is_tied else view(step, weights)

    def is_stored(value: ir.Value) -> bool:
        return any(reader.outputs[0] not in views for reader in value.consumers())

    copies: dict[ir.Value, float] = defaultdict(float)
    for found, value in {views[v]: v for v in views if views[v].weights and is_stored(v)}.items():
        whole = sum(map(size_of, found.weights))
        size = math.prod(value.shape.numpy()) if value.shape and value.shape.is_static() else whole
        for weight in found.weights:
            copies[weight] += min(size / whole, 1)
    return {name_of(weight) for weight, count in copies.items() if count > _MOST_COPIES}
