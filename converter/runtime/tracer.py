"""A run of a model that shows the tensors inside it, in If, Loop and Scan too.

A runtime only returns a graph's outputs. So each graph runs as a chain of slices, which also
keeps few tensors in memory at once, and the control flow between graphs is followed here.
"""

import itertools
import math
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import (
    array_of,
    fed_inputs,
    is_constant,
    is_op,
    name_of,
    opset_of,
    reads_of,
)
from onnxq.runtime.slices import Open, Slice, learn_type

Seen = dict[str, Any]
Known = dict[ir.Value, Any]
Run = Generator[Seen, None, list[Any]]
_Step = tuple[Slice | ir.Node, list[ir.Value]]
"""What to run, and the values that no later step reads."""

_SLICES_OF_A_GRAPH = 32
_FEWEST_NODES = 12
FIRST_UNBATCHED_SCAN = 9


class Tracer:
    """Shows the tensors named in `wanted`, and learns the type of each tensor that has none."""

    def __init__(self, model: ir.Model, wanted: Collection[str], open_: Open) -> None:
        self._model, self._wanted, self._open = model, wanted, open_
        self._steps: dict[ir.Graph, list[_Step]] = {}
        self._taken: set[ir.Graph] = set()
        self._passed_over: set[ir.Graph] = set()
        self._explores = False

    @property
    def has_untaken_branches(self) -> bool:
        return bool(self._passed_over - self._taken)

    def count_steps(self) -> int:
        """Return about how many times a run yields."""
        return len(self._split(self._model.graph))

    def run(self, feed: Mapping[str, Any], *, explore: bool = False) -> Iterator[Seen]:
        """Yield the wanted tensors by name, a few at a time and in running order.

        With `explore`, yield only those of the branches that no run has taken, where they can run.
        """
        self._explores = explore
        inputs = [feed.get(name_of(value)) for value in fed_inputs(self._model)]
        yield from self._graph(self._model.graph, inputs, {}, is_shown=not explore)

    def _graph(self, graph: ir.Graph, inputs: list[Any], outer: Known, is_shown: bool) -> Run:
        if graph not in self._steps:
            self._steps[graph] = self._split(graph)
        made = dict(zip((v for v in graph.inputs if not is_constant(v)), inputs, strict=True))
        known = outer | made
        yield from self._show(made, is_shown)
        for work, last_reads in self._steps[graph]:
            if isinstance(work, Slice):
                made = work.run(known)
            else:
                results = yield from self._control(work, known, is_shown)
                made = dict(zip(work.outputs, results, strict=False))
            known |= made
            for value in last_reads:
                known.pop(value, None)
            yield from self._show(made, is_shown)
        return [_content(value, known) for value in graph.outputs]

    def _show(self, made: Known, is_shown: bool) -> Iterator[Seen]:
        for value, content in made.items():
            learn_type(value, content)
        seen = {name_of(value): made[value] for value in made if value.name in self._wanted}
        if seen and is_shown:
            yield seen

    def _split(self, graph: ir.Graph) -> list[_Step]:
        size = max(_FEWEST_NODES, math.ceil(len(graph) / _SLICES_OF_A_GRAPH))
        groups: list[list[ir.Node]] = []
        for is_control, run in itertools.groupby(graph, self._is_control):
            nodes, step = list(run), 1 if is_control else size
            groups += [nodes[start : start + step] for start in range(0, len(nodes), step)]
        steps: list[_Step] = []
        needed = set(graph.outputs)
        for nodes in reversed(groups):
            results = [value for node in nodes for value in node.outputs if value.name]
            outputs = [v for v in results if v in needed or v.name in self._wanted or not v.type]
            if not outputs:
                continue
            reads = [value for node in nodes for value in reads_of(node)]
            last_reads = [value for value in (*reads, *outputs) if value not in needed]
            needed.update(reads)
            is_control = self._is_control(nodes[0])
            work = nodes[0] if is_control else Slice(self._model, nodes, outputs, self._open)
            steps.append((work, last_reads))
        return steps[::-1]

    def _is_control(self, node: ir.Node) -> bool:
        is_plain_scan = is_op(node, "Scan") and opset_of(self._model) >= FIRST_UNBATCHED_SCAN
        return is_op(node, "If", "Loop") or is_plain_scan

    def _control(self, node: ir.Node, known: Known, is_shown: bool) -> Run:
        follow = {"If": self._if, "Loop": self._loop, "Scan": self._scan}[node.op_type]
        inputs = [None if value is None else _content(value, known) for value in node.inputs]
        return follow(node, inputs, known, is_shown)

    def _if(self, node: ir.Node, inputs: list[Any], known: Known, is_shown: bool) -> Run:
        branches = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
        taken, other = branches if inputs[0].item() else reversed(branches)
        if not self._explores:
            self._taken.add(taken)
            self._passed_over.add(other)
        elif other not in self._taken:
            with suppress(OnnxqError):  # The condition may be what keeps such inputs out.
                yield from self._graph(other, [], known, is_shown=True)
        return (yield from self._graph(taken, [], known, is_shown))

    def _loop(self, node: ir.Node, inputs: list[Any], known: Known, is_shown: bool) -> Run:
        limit, condition, *state = inputs
        body = node.attributes["body"].as_graph()
        go = np.array(True) if condition is None else condition
        rows = []
        for index in itertools.count() if limit is None else range(limit.item()):
            if not go.item():
                break
            counter = np.full((1,) * len(body.inputs[0].shape or ()), index, np.int64)
            go, *results = yield from self._graph(body, [counter, go, *state], known, is_shown)
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        return state + _stacked(rows, body.outputs[1 + len(state) :])

    def _scan(self, node: ir.Node, inputs: list[Any], known: Known, is_shown: bool) -> Run:
        body = node.attributes["body"].as_graph()
        count = node.attributes["num_scan_inputs"].as_int()
        state, rows = inputs[:-count], []
        sources = scan_layouts(node, "input", inputs[-count:])
        scanned = [np.moveaxis(tensor, axis, 0)[::order] for tensor, axis, order in sources]
        for index in range(len(scanned[0])):
            items = [tensor[index, ...].copy() for tensor in scanned]
            results = yield from self._graph(body, [*state, *items], known, is_shown)
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        columns = scan_layouts(node, "output", _stacked(rows, body.outputs[len(state) :]))
        return state + [np.moveaxis(x[::order], 0, axis).copy() for x, axis, order in columns]


def scan_layouts(scan: ir.Node, side: str, items: Sequence[Any]) -> list[tuple[Any, int, int]]:
    """Return each scanned "input" or stacked "output", with its axis and its step along that."""
    axes = scan.attributes.get_ints(f"scan_{side}_axes") or [0] * len(items)
    backwards = scan.attributes.get_ints(f"scan_{side}_directions") or [0] * len(items)
    return list(zip(items, axes, (-1 if flag else 1 for flag in backwards), strict=True))


def _content(value: ir.Value, known: Known) -> Any:
    return array_of(value) if is_constant(value) else known[value]


def _stacked(rows: list[list[Any]], outputs: Sequence[ir.Value]) -> list[Any]:
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    return [
        np.zeros(
            [0, *(size if isinstance(size, int) else 0 for size in value.shape or ())],
            (value.dtype or ir.DataType.FLOAT).numpy(),
        )
        for value in outputs
    ]
