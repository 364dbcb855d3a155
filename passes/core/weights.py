"""Look-ups on the large constants of a model, whatever reads them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import (
    MOVING_OPS,
    Array,
    array_of,
    inputs_of,
    is_constant,
    is_float,
    is_op,
    reachable,
    shape_of,
)
from onnxq.passes.core.precisions import Precision

# Narrowing a smaller constant saves less than the nodes that widen it take.
SMALLEST_WEIGHT = 1024
_SAMPLED_VALUES = 64


@dataclass(frozen=True)
class Tie:
    """Says that a constant holds the values of `source`, which may be itself."""

    source: ir.Value
    is_transposed: bool = False


Ties = dict[ir.Value, Tie]


def size_of(constant: ir.Value) -> int:
    assert constant.const_value is not None
    return constant.const_value.size


def is_weight(value: ir.Value | None) -> TypeGuard[ir.Value]:
    """Tell whether `value` is a large float constant."""
    return is_constant(value) and is_float(value) and size_of(value) >= SMALLEST_WEIGHT


def is_narrow(constant: ir.Value, precision: Precision) -> bool:
    """Tell whether its type is as narrow as `precision` would make it."""
    assert constant.dtype is not None
    return constant.dtype.bitwidth <= (8 if precision.is_quantized else 16)


def is_stored(value: ir.Value) -> bool:
    """Tell whether `value` is a constant, or the transpose of one that is shared."""
    maker = value.producer()
    return is_constant(maker.inputs[0] if is_op(maker, "Transpose") else value)


def constants_of(model: ir.Model) -> Iterator[ir.Value]:
    return (value for graph in model.graphs() for value in graph.initializers.values())


def is_computed_weight(value: ir.Value) -> bool:
    """Tell whether `value` is only sliced, joined or rearranged from stored weights."""

    def sources(part: ir.Value) -> list[ir.Value]:
        return inputs_of(maker) if is_op(maker := part.producer(), *MOVING_OPS) else []

    leaves = [part for part in reachable([value], sources) if not sources(part)]
    return not is_constant(value) and all(map(is_constant, leaves)) and any(map(is_weight, leaves))


def final_reads(value: ir.Value) -> list[tuple[ir.Node, int]]:
    """Return the uses of `value`, past the nodes that only move it. A look-up is a use."""

    def is_moved(node: ir.Node) -> bool:
        return is_op(node, *MOVING_OPS) and not node.op_type.startswith("Gather")

    views = reachable(
        [value], lambda v: (r for n in v.consumers() if is_moved(n) for r in n.outputs)
    )
    return [(node, index) for view in views for node, index in view.uses() if not is_moved(node)]


def find_ties(model: ir.Model) -> Ties:
    """Return the large constants that equal another, or as matrices its transpose."""
    by_shape: dict[object, list[ir.Value]] = defaultdict(list)
    for value in constants_of(model):
        if size_of(value) >= SMALLEST_WEIGHT and value.dtype != ir.DataType.STRING:
            by_shape[value.dtype, *sorted(shape_of(value))].append(value)
    ties: Ties = {}
    for alike in (values for values in by_shape.values() if len(values) > 1):
        sources: dict[bytes, list[ir.Value]] = defaultdict(list)
        for value in alike:
            content = array_of(value)
            sample = content.diagonal() if content.ndim == 2 else content
            candidates = sources[sample.flat[:_SAMPLED_VALUES].tobytes()]
            if tie := next(filter(None, (_tie(content, x) for x in candidates)), None):
                ties |= {tie.source: Tie(tie.source), value: tie}
            else:
                candidates.append(value)
    return ties


def shared_weights(model: ir.Model) -> Ties:
    """Return the ties of float weights, and those of each with several readers to itself."""
    ties = {value: Tie(value) for value in constants_of(model) if len(value.uses()) > 1}
    return {value: tie for value, tie in (ties | find_ties(model)).items() if is_weight(value)}


def _tie(content: Array, source: ir.Value) -> Tie | None:
    other = array_of(source)
    if np.array_equal(content, other):
        return Tie(source)
    return Tie(source, True) if content.ndim == 2 and np.array_equal(content.T, other) else None
