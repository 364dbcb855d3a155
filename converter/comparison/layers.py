"""The error of each layer: accumulated from the model's input, and of the layer alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq import progress
from onnxq.comparison.matching import Match, match_layer
from onnxq.comparison.precisions import precision_of
from onnxq.data.batches import Batch
from onnxq.metrics import Error, ErrorMeter
from onnxq.observation.padding import mask_inputs, real_tokens, without_padding
from onnxq.passes.core.graph import Array, name_of, nodes_by_name, values_by_name
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.metadata import Rescaling
from onnxq.preparation.prepare import Named
from onnxq.runtime.session import Runtime, Session
from onnxq.runtime.slices import Slice
from onnxq.runtime.tracer import Seen, Tracer
from onnxq.spool import Spool


@dataclass(frozen=True)
class LayerError:
    """`cumulative` and `isolated` are None where the samples never reach the layer."""

    name: str
    alias: str
    op: str
    precision: str
    cumulative: Error | None
    isolated: Error | None

    def to_dict(self) -> dict[str, Any]:
        errors = {"cumulative": self.cumulative, "isolated": self.isolated}
        return vars(self) | {key: error and error.to_dict() for key, error in errors.items()}


def worst_first(layers: Iterable[LayerError]) -> list[LayerError]:
    """Return the layers that have an error of their own, the largest first."""
    ranked = [(layer.isolated.rank, layer) for layer in layers if layer.isolated]
    return [layer for rank, layer in sorted(ranked, key=lambda pair: pair[0]) if rank < np.inf]


class LayerComparer:
    """`rescalings` is None for another tool's model."""

    def __init__(
        self,
        origin: Named,
        converted: ir.Model,
        rescalings: Sequence[Rescaling] | None,
        runtime: Runtime,
    ) -> None:
        self._origin, self._converted, self._runtime = origin, converted, runtime
        self._rescalings = {name: item for item in rescalings or () for name in item.tensors}
        self._layers = layers_of(origin.model)
        self._nodes = nodes_by_name(converted)
        known = values_by_name(origin.model)
        matches = {
            name: match_layer(self._nodes[name], known, is_ours=rescalings is not None)
            for name in self._layers
            if name in self._nodes
        }
        self._matches = {name: match for name, match in matches.items() if match}
        self.unmatched = [name for name in self._layers if name not in self._matches]

    def measure(self, batches: Spool[Batch], *, cumulative: bool = True) -> list[LayerError]:
        if not self._matches:
            return []
        probes = {name: _Probe(match, self._slice(match)) for name, match in self._matches.items()}
        ends: dict[str, list[_Probe]] = defaultdict(list)
        for probe in probes.values():
            ends[name_of(probe.match.end)].append(probe)
        wanted = {name for probe in probes.values() for name in probe.names}
        original = Tracer(self._origin.model, wanted, self._open_original)
        converted = Tracer(self._converted, set(ends), self._open_converted)
        masks = mask_inputs(self._origin.model)
        with np.errstate(all="ignore"):
            for batch in progress.track(batches, "Comparing layers", len(batches)):
                truth = _Truth(original.run(batch.feed), self._rescalings)
                truth.tokens = real_tokens(batch.feed, masks)
                for probe in probes.values():
                    probe.run_alone(truth)
                if cumulative:
                    _follow(converted.run(batch.feed), ends, truth)
        return [self._describe(name, probe) for name, probe in probes.items()]

    def _slice(self, match: Match) -> Slice:
        def open_(part: ir.Model) -> Session:
            return self._runtime.open_as_written(part, "a converted layer", threads=1)

        return Slice(self._converted, match.nodes, [match.end], open_)

    def _open_original(self, part: ir.Model) -> Session:
        return self._runtime.open_as_written(part, "the original model")

    def _open_converted(self, part: ir.Model) -> Session:
        return self._runtime.open_as_written(part, "the converted model")

    def _describe(self, name: str, probe: "_Probe") -> LayerError:
        cumulative, isolated = (
            meter.result() if meter.compared or meter.misshapen else None
            for meter in (probe.cumulative, probe.isolated)
        )
        return LayerError(
            name=name,
            alias=self._origin.aliases[name],
            op=self._layers[name].node.op_type,
            precision=precision_of(self._nodes[name]),
            cumulative=cumulative,
            isolated=isolated,
        )


class _Truth:
    """The original's tensors for one sample. One inside a loop has a value for each turn."""

    def __init__(self, run: Iterator[Seen], rescalings: dict[str, Rescaling]) -> None:
        self.turns: dict[str, list[Array]] = defaultdict(list)
        self.tokens: Array | None = None
        self._rescalings = rescalings
        for seen in run:
            for name, values in seen.items():
                self.turns[name].append(values)

    def as_converted(self, name: str, start: ir.Value) -> Array:
        """Return the first turn's value, as the converted model would hold it at best."""
        values = self.turns[name][0]
        if name in self._rescalings:
            values = values / self._rescalings[name].factors_for(values.ndim)
        return values.astype(np.float16) if start.dtype == ir.DataType.FLOAT16 else values

    def score(self, meter: ErrorMeter, name: str, turn: int, actual: Array) -> None:
        if turn >= len(self.turns[name]):
            return
        if name in self._rescalings:
            actual = actual * self._rescalings[name].factors_for(actual.ndim)
        meter.add(*(without_padding(x, self.tokens) for x in (self.turns[name][turn], actual)))


class _Probe:
    def __init__(self, match: Match, alone: Slice) -> None:
        self.match, self._alone = match, alone
        self.names = [match.end_name, *(match.starts or {}).values()]
        self.cumulative, self.isolated = ErrorMeter(), ErrorMeter()

    def run_alone(self, truth: _Truth) -> None:
        starts = self.match.starts
        if starts is not None and all(truth.turns[name] for name in self.names):
            feed = {start: truth.as_converted(name, start) for start, name in starts.items()}
            actual = self._alone.run(feed)[self.match.end]
            truth.score(self.isolated, self.match.end_name, 0, actual)


def _follow(run: Iterator[Seen], ends: dict[str, list[_Probe]], truth: _Truth) -> None:
    turns: dict[str, int] = defaultdict(int)
    for seen in run:
        for name, actual in seen.items():
            for probe in ends[name]:
                truth.score(probe.cumulative, probe.match.end_name, turns[name], actual)
            turns[name] += 1
