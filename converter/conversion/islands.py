"""Float islands: what is left to compute in float between the integer layers of a result."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.conversion.planning.sizes import Sizes
from onnxq.passes.core.graph import (
    MOVING_OPS,
    float_makers,
    is_float32,
    is_op,
    name_of,
    nodes_by_name,
    reachable,
)
from onnxq.passes.core.layers import Layer, kernel_output, layers_of
from onnxq.passes.core.plan import Plan


@dataclass(frozen=True)
class FloatIsland:
    nodes: list[str]
    ops: list[str]
    """The kinds of its nodes that compute, the most expensive first."""
    values: int
    """How many it writes for one sample."""


def float_islands(prepared: ir.Model, plan: Plan, sizes: Sizes) -> list[FloatIsland]:
    """Return them with the most expensive first."""
    names = set(plan.integer_layers)
    layers = [x for name, x in layers_of(prepared).items() if name in names]
    kernels, nodes = {node for x in layers for node in _kernel_of(x)}, nodes_by_name(prepared)
    links = [nodes[name] for name in plan.integer_nodes]
    chained = {*links, *(kernel_output(x).producer() for x in links if is_op(x, "Add", "Mul"))}
    between = set(reachable(kernels, _readers)) & set(reachable(kernels, float_makers))
    left = between - kernels - chained
    order = {node: place for place, node in enumerate(prepared.graph.all_nodes())}
    islands = []
    for start in (node for node in order if node in left):
        found = reachable([start], lambda node: left & {*float_makers(node), *_readers(node)})
        left.difference_update(found)
        islands.append(_island(sorted(found, key=order.__getitem__), sizes))
    return sorted((x for x in islands if x.ops), key=lambda x: -x.values)


def _island(nodes: list[ir.Node], sizes: Sizes) -> FloatIsland:
    written: Counter[str] = Counter()
    for node in (node for node in nodes if node.op_type not in MOVING_OPS):
        written[node.op_type] += sizes.elements[name_of(node.outputs[0])]
    ops = [op for op, _ in written.most_common()]
    return FloatIsland([*map(name_of, nodes)], ops, sum(written.values()))


def _kernel_of(layer: Layer) -> set[ir.Node]:
    """A layer's kernel takes its bias and a Relu too."""
    ends = (layer.node.outputs[0], layer.output, kernel_output(layer.node))
    return {node for value in ends if (node := value.producer())}


def _readers(node: ir.Node) -> Iterator[ir.Node]:
    return (reader for value in node.outputs if is_float32(value) for reader in value.consumers())
