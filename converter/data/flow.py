"""The ways that values take through a graph, and out of its subgraphs."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

import onnx_ir as ir

from onnxq.passes.core.graph import (
    MOVING_OPS,
    all_values,
    inputs_of,
    is_float,
    is_op,
    name_of,
    reachable,
    subgraphs_of,
)
from onnxq.passes.core.layers import is_layer

_COPYING_OPS = (*MOVING_OPS, "ScatterElements", "ScatterND")
_JOINING_OPS = {"Concat": slice(None), "Where": slice(1, None)}
# All that a counter meets. A length is divided, or loses a kernel's width.
_COUNTING_OPS = (*_COPYING_OPS, "Add", "Cast", "Clip", "Min", "Mod")
# In RNN, GRU and LSTM, initial_h and initial_c are inputs 5 and 6, and end as outputs 1 and 2.
_FINAL_OF_INITIAL = {5: 1, 6: 2}


class Way(NamedTuple):
    """From one tensor to another. A lesser one is more direct."""

    layers: int = 0
    computes: bool = False
    nodes: int = 0


class Flow:
    def __init__(self, model: ir.Model) -> None:
        self._outer: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._inner: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for node in model.graph.all_nodes():
            for graph in subgraphs_of(node):
                # A Loop's body returns its condition first.
                for inner, outer in zip(graph.outputs[::-1], node.outputs[::-1], strict=False):
                    self._outer[inner].append(outer)
                    self._inner[outer].append(inner)

    def after(self, *starts: ir.Value) -> set[ir.Value]:
        """Return these tensors, and all that depend on their values."""

        def results(value: ir.Value) -> Iterator[ir.Value]:
            for node, _, result in self._steps(value):
                yield result
                for graph in subgraphs_of(node) if node else ():
                    yield from graph.inputs

        return set(reachable(starts, results))

    def originals(self, copy: ir.Value) -> list[ir.Value]:
        """Return the tensors that `copy` is only cut, joined or rearranged from."""

        def sources(value: ir.Value) -> list[ir.Value]:
            if is_op(node := value.producer(), *MOVING_OPS):
                return inputs_of(node)[_JOINING_OPS.get(node.op_type, slice(1))]
            return self._inner[value]

        return [value for value in reachable([copy], sources) if not sources(value)]

    def ways(self, starts: list[ir.Value], most_layers: int) -> dict[ir.Value, Way]:
        """Return the most direct way to each tensor. Integers are followed only as counters."""
        found: dict[ir.Value, Way] = {}
        is_counter = all(x.dtype is not None and not is_float(x) for x in starts)
        turns = count()
        waiting = [(Way(), next(turns), start) for start in starts]
        while waiting:
            way, _, value = heapq.heappop(waiting)
            if value in found or way.layers > most_layers:
                continue
            found[value] = way
            for node, index, result in self._steps(value):
                if is_counter and node and not is_op(node, *_COUNTING_OPS):
                    continue
                layers = way.layers + _is_weighted(node, index, result)
                computes = way.computes or bool(node and not is_op(node, "Cast", *_COPYING_OPS))
                # A cache stands before the chunk that it is joined with.
                nodes = way.nodes + 1 + (index > 0 and is_op(node, "Concat"))
                heapq.heappush(waiting, (Way(layers, computes, nodes), next(turns), result))
        return found

    def _steps(self, value: ir.Value) -> Iterator[tuple[ir.Node | None, int, ir.Value]]:
        """Yield each reader, with its input and a result. The way out of a subgraph has none."""
        yield from ((None, 0, outer) for outer in self._outer.get(value, ()))
        for node, index in value.uses():
            if not is_op(node, "Shape", "Size"):
                yield from ((node, index, result) for result in node.outputs)


def tensors_behind(model: ir.Model, names: Collection[str]) -> set[str]:
    """Return these tensors, and all that depend on their values."""
    starts = [value for value in all_values(model) if value.name in names] if names else []
    return set(map(name_of, Flow(model).after(*starts))) if starts else set()


def _is_weighted(node: ir.Node | None, index: int, result: ir.Value) -> bool:
    if is_op(node, "GRU", "LSTM", "RNN"):
        return _FINAL_OF_INITIAL.get(index) != result.index()
    return is_layer(node) or is_op(node, "Einsum")
