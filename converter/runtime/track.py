"""Many samples on their way through a graph together, one slice after another.

Only that slice is loaded, and its weights are read no sooner. So memory follows a slice, and a
weight may be changed until the samples reach it.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Feed, fed_inputs, name_of, reachable, reads_of
from onnxq.passes.lower.seed_draws import draws
from onnxq.runtime.cores import in_order
from onnxq.runtime.session import is_large
from onnxq.runtime.slices import Open, Slice
from onnxq.runtime.tracer import Known

# Past this, further tensors wait in temporary files. A large model has less room, and more time.
_MOST_BYTES_HELD, _LARGE_SHARE = 2**29, 1 / 4


class _Leg(NamedTuple):
    stop: Sequence[ir.Value]
    nodes: list[ir.Node]
    outputs: list[ir.Value]
    last_reads: set[ir.Value]
    """What neither its stop nor anything later needs."""


class Track:
    """After each `advance`, it holds the tensors of the next of the `stops` for every run."""

    def __init__(
        self,
        model: ir.Model,
        feeds: Iterable[Feed],
        runs: int,
        stops: Sequence[Sequence[ir.Value]],
        open_: Open,
        pool: Executor,
    ) -> None:
        self._model, self._open, self._pool = model, open_, pool
        self._legs = _legs(model.graph, stops)
        self.stop: Sequence[ir.Value] = ()
        self._held: dict[ir.Value, list[Any] | Spool[Any]] = {}
        self._sizes: dict[ir.Value, int] = {}
        self._room = _MOST_BYTES_HELD * (_LARGE_SHARE if is_large(model) else 1)
        self.runs, inputs = runs, fed_inputs(model)
        self._hold({value: feed.get(name_of(value)) for value in inputs} for feed in feeds)

    def at(self, value: ir.Value, run: int) -> Any:
        return self._held[value][run]

    @property
    def next_nodes(self) -> list[ir.Node]:
        return self._legs[-1].nodes

    def ahead(self, runs: Sequence[int]) -> Iterator[Known]:
        """Yield what the next slice makes of these runs, with its weights as they are now."""
        _, nodes, outputs, _ = self._legs[-1]
        if not (outputs and runs):
            yield from ({} for _ in runs)
            return
        part = Slice(self._model, nodes, outputs, self._open)

        def run(index: int) -> Known:
            return part.run({value: self.at(value, index) for value in part.inputs})

        yield run(runs[0])  # Alone, since it loads the slice.
        is_ordered = any(map(draws, nodes))
        yield from map(run, runs[1:]) if is_ordered else in_order(self._pool, run, runs[1:])

    def advance(self, results: Iterable[Known] | None = None) -> None:
        self._hold(self.ahead(range(self.runs)) if results is None else results)
        self.stop, _, _, last_reads = self._legs.pop()
        for value in last_reads & self._held.keys():
            del self._held[value], self._sizes[value]

    def fork(self, runs: Sequence[int]) -> None:
        """Add a copy of each of these runs."""
        for column in self._held.values():
            for index in runs:
                column.append(column[index])
        self.runs += len(runs)

    def _hold(self, results: Iterable[Known]) -> None:
        columns: dict[ir.Value, list[Any] | Spool[Any]] = {}
        for made in results:
            for value, content in made.items():
                if value not in columns:
                    size = getattr(content, "nbytes", 0) * self.runs
                    fits = sum(self._sizes.values()) + size <= self._room
                    columns[value] = list[Any]() if fits else Spool[Any]()
                    self._sizes[value] = size * fits
                columns[value].append(content)
        self._held |= columns


def _legs(graph: ir.Graph, stops: Sequence[Sequence[ir.Value]]) -> list[_Leg]:
    """Return the last one first. Each has the nodes that its stop needs and none before it did."""
    waiting = {node: place for place, node in enumerate(graph)}

    def makers(values: Iterable[ir.Value]) -> list[ir.Node | None]:
        return [maker for value in values if (maker := value.producer()) in waiting]

    parts = []
    for stop in stops:
        nodes = reachable(makers(stop), lambda node: makers(reads_of(node)))
        parts.append(sorted(nodes, key=waiting.pop))
    legs, needed = [], set[ir.Value]()
    for nodes, stop, before in reversed([*zip(parts, stops, [(), *stops], strict=False)]):
        needed.update(stop)
        reads = {value for node in nodes for value in reads_of(node)}
        outputs = [value for node in nodes for value in node.outputs if value in needed]
        legs.append(_Leg(stop, nodes, outputs, {*reads, *before} - needed))
        needed |= reads
    return legs
