"""Running both models on each sample, for probes that keep totals of fixed size."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import onnx_ir as ir

from onnxq.analysis.comparison.bases import Bases
from onnxq.analysis.comparison.matching import Match
from onnxq.analysis.comparison.views import View
from onnxq.data.batches import Batch
from onnxq.data.padding import mask_inputs, real_tokens, without_padding
from onnxq.io import progress
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, name_of
from onnxq.passes.core.metadata import Record
from onnxq.runtime.session import Runtime, is_large
from onnxq.runtime.slices import Slice
from onnxq.runtime.tracer import Seen, Tracer
from onnxq.tasks.metrics import ErrorMeter


class ReferenceTensors:
    """The original's tensors for one sample. A tensor inside a loop has a value for each turn."""

    def __init__(
        self,
        run: Iterator[Seen],
        bases: Bases,
        single_rows: Mapping[str, int],
        tokens: Array | None,
    ) -> None:
        """Of a tensor in `single_rows` it keeps the one row that the converted model computes."""
        self.turns: dict[str, list[Array]] = defaultdict(list)
        self.tokens, self._bases = tokens, bases
        for seen in run:
            for name, values in seen.items():
                row = single_rows.get(name)
                self.turns[name].append(values if row is None else values[..., [row], :])

    def rescaled(self, name: str, turn: int = 0) -> Array:
        """Return a value with its channels rotated and scaled as the converted model has them."""
        return self._bases.as_converted(name, self.turns[name][turn])

    def as_converted(self, name: str, start: ir.Value) -> Array:
        """Return the first turn's value, as the converted model would hold it at best."""
        values = self.rescaled(name)
        is_half = start.dtype == ir.DataType.FLOAT16 and isinstance(values, np.ndarray)
        return values.astype(np.float16) if is_half else values

    def beside(self, name: str, turn: int, actual: Array) -> tuple[Array, Array]:
        """Return the original's value, and `actual` with the original's channels."""
        return self.turns[name][turn], self._bases.as_original(name, actual)

    def real(self, *tensors: Array) -> list[Array]:
        """Leave out the padded tokens."""
        return [without_padding(tensor, self.tokens) for tensor in tensors]


class Watcher(Protocol):
    """Something that measures with the original's tensors alone."""

    names: list[str]

    def watch(self, reference: ReferenceTensors) -> None: ...


class Probe:
    """The error at the end of a match. `view` turns both values into what is to be compared."""

    def __init__(self, match: Match, alone: Slice, view: View | None = None) -> None:
        self.match, self._view = match, view
        self._alone: Slice | None = alone
        self.names = [match.end_name, *(match.starts or {}).values()]
        self.cumulative, self.isolated = ErrorMeter(), ErrorMeter()

    def watch(self, reference: ReferenceTensors) -> None:
        starts = self.match.starts
        if self._alone and starts is not None and all(reference.turns[name] for name in self.names):
            feed = {start: reference.as_converted(name, start) for start, name in starts.items()}
            try:
                actual = self._alone.run(feed)[self.match.end]
            except OnnxqError:
                # The whole model has run, so a tool gave these tensors another type or layout.
                self._alone = None
            else:
                self.score(self.isolated, reference, 0, actual)

    def score(
        self, meter: ErrorMeter, reference: ReferenceTensors, turn: int, actual: Array
    ) -> None:
        if turn < len(reference.turns[self.match.end_name]):
            values = reference.beside(self.match.end_name, turn, actual)
            meter.add(*reference.real(*(self._view(*values) if self._view else values)))


class ProbeRunner:
    """Two models, ready to be probed."""

    def __init__(
        self,
        origin: ir.Model,
        converted: ir.Model,
        record: Record | None,
        runtime: Runtime,
    ) -> None:
        self._origin, self._converted = origin, converted
        # The parts of both models, and each layer again, would all be in memory at once.
        self._runtime = replace(runtime, is_frugal=is_large(origin))
        self._bases = Bases(record)
        self._single_rows = record.lowered.single_rows if record else {}

    def probe(self, match: Match, view: View | None = None, *, is_fused: bool = False) -> Probe:
        """With `is_fused`, the nodes run on the kernels that a default session gives them."""
        as_written = partial(self._runtime.open_as_written, threads=1)
        open_ = partial(self._runtime.open_part if is_fused else as_written, label="a layer")
        return Probe(match, Slice(self._converted, match.nodes, [match.end], open_), view)

    def run(
        self, batches: Spool[Batch], watchers: Sequence[Watcher], followed: Sequence[Probe]
    ) -> None:
        """Show each sample to `watchers`. The `followed` among them also get cumulative errors."""
        if not watchers:
            return
        ends: dict[str, list[Probe]] = defaultdict(list)
        for probe in followed:
            ends[name_of(probe.match.end)].append(probe)
        wanted = {name for watcher in watchers for name in watcher.names}
        original = self._tracer(self._origin, wanted, "the original model")
        converted = self._tracer(self._converted, set(ends), "the converted model")
        masks = mask_inputs(self._origin)
        with np.errstate(all="ignore"):
            for batch in progress.track(batches, "Comparing layers", len(batches)):
                tokens = real_tokens(batch.feed, masks)
                run = original.run(batch.feed)
                reference = ReferenceTensors(run, self._bases, self._single_rows, tokens)
                for watcher in watchers:
                    watcher.watch(reference)
                if ends:
                    _follow(converted.run(batch.feed), ends, reference)
                del reference  # Or it would stay in memory beside the next.

    def _tracer(self, model: ir.Model, wanted: set[str], label: str) -> Tracer:
        return Tracer(model, wanted, partial(self._runtime.open_as_written, label=label))


def _follow(run: Iterator[Seen], ends: dict[str, list[Probe]], reference: ReferenceTensors) -> None:
    turns: dict[str, int] = defaultdict(int)
    for seen in run:
        for name, actual in seen.items():
            for probe in ends[name]:
                probe.score(probe.cumulative, reference, turns[name], actual)
            turns[name] += 1
