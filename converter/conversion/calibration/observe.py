"""Running samples through a model, and handing each tensor to those who watch it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration import sharing
from onnxq.conversion.calibration.histogram import Histogram
from onnxq.conversion.calibration.moments import Moments
from onnxq.conversion.calibration.ranges import ChannelProfile, Range
from onnxq.conversion.calibration.variance import ChannelVariance
from onnxq.data.batches import Batch
from onnxq.data.padding import is_channels_first, mask_inputs, real_tokens, without_padding
from onnxq.io import progress
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Array, array_of, is_constant, values_by_name
from onnxq.runtime.cores import workers
from onnxq.runtime.session import Runtime
from onnxq.runtime.tracer import Seen, Tracer

_PROFILED_SAMPLES = 32
_RUNS_OF_UNTAKEN_BRANCHES = 16
# Below this many values, handing a tensor to a thread costs more than the work.
_WORTH_A_THREAD = 2**14

_Collector = Range | ChannelProfile | ChannelVariance | Histogram | Moments


@dataclass
class Statistics:
    """Collectors by tensor name. Fill in those to be fed, then pass it to `Observer.observe`."""

    ranges: dict[str, Range] = field(default_factory=dict)
    """With padded tokens, which must not overflow either."""
    token_ranges: dict[str, Range] = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)
    profiles: dict[tuple[str, int], ChannelProfile] = field(default_factory=dict)
    """By tensor and channel axis. With padded tokens, which widen a dynamic range too."""
    token_profiles: dict[str, ChannelProfile] = field(default_factory=dict)
    moments: dict[tuple[str, str], Moments] = field(default_factory=dict)
    """By tensor and the layer that reads it. Layers may share one."""
    variances: dict[tuple[str, int], ChannelVariance] = field(default_factory=dict)
    """By tensor and channel axis, with padded tokens."""
    skipped_padding: bool = False

    def state(self) -> sharing.State:
        """Return all that was gathered, as arrays."""
        parts = {name: collector.state() for name, collector in self._collectors().items()}
        return {**parts, "padding": {"skipped": np.array(self.skipped_padding)}}

    def restore(self, state: sharing.State) -> None:
        self.skipped_padding = bool(state["padding"]["skipped"])
        for name, collector in self._collectors().items():
            collector.restore(state[name])

    def entries(self) -> Iterator[tuple[str, Any, _Collector]]:
        """Yield each collector, after the field and the key that it is under."""
        for kind, held in vars(self).items():
            if isinstance(held, Mapping):
                yield from ((kind, key, collector) for key, collector in held.items())

    def _collectors(self) -> dict[str, _Collector]:
        """Name each collector once, after all the places that hold it."""
        places: dict[int, tuple[list[object], _Collector]] = {}
        for kind, key, collector in self.entries():
            places.setdefault(id(collector), ([], collector))[0].append((kind, key))
        return {repr(names): collector for names, collector in places.values()}


@dataclass(frozen=True)
class Observer:
    """Runs the float model on the calibration samples."""

    runtime: Runtime
    label: str
    masks_padding: bool
    batches: Spool[Batch]

    def spread(self, count: int) -> "Observer":
        """Return one that runs at most `count` of the samples."""
        return replace(self, batches=self.batches.spread(count))

    def profile(self, model: ir.Model, statistics: Statistics) -> None:
        self.spread(_PROFILED_SAMPLES).observe(model, statistics, "Profiling channels")

    def observe(self, model: ir.Model, statistics: Statistics, what: str) -> None:
        """Feed the collectors, from the branches that the data never takes as well."""
        gather = partial(self._gather, model, statistics, what)
        settings = (self.runtime, self.masks_padding)
        sharing.gather_once(gather, statistics, model, self.batches, settings)

    def _gather(self, model: ir.Model, statistics: Statistics, what: str) -> None:
        values, batches = values_by_name(model), self.batches
        watchers = _Watchers(statistics, {n for n, v in values.items() if is_channels_first(v)})
        constants = {name for name in watchers.names if is_constant(values[name])}
        for name in constants:
            watchers.show(None, (name, array_of(values[name])))
        if not (computed := watchers.names - constants):
            return
        tracer = Tracer(model, computed, lambda part: self.runtime.open_part(part, self.label))
        masks = mask_inputs(model) if self.masks_padding else {}
        with workers() as pool:
            for batch in progress.track(batches, what, len(batches)):
                watchers.follow(tracer.run(batch.feed), real_tokens(batch.feed, masks), pool)
            if tracer.has_untaken_branches:
                for batch in islice(batches, _RUNS_OF_UNTAKEN_BRANCHES):
                    run = tracer.run(batch.feed, explore=True)
                    watchers.follow(run, real_tokens(batch.feed, masks), pool)
            with np.errstate(all="ignore"):
                for moments in statistics.moments.values():
                    moments.flush()


class _Watchers:
    def __init__(self, statistics: Statistics, channels_first: set[str]) -> None:
        self._statistics, self._channels_first = statistics, channels_first
        self._of_all: dict[str, list[_Collector]] = defaultdict(list)
        self._of_tokens: dict[str, list[_Collector]] = defaultdict(list)
        for kind, key, collector in statistics.entries():
            by_name = (
                self._of_all if kind in ("ranges", "profiles", "variances") else self._of_tokens
            )
            watching = by_name[key if isinstance(key, str) else key[0]]
            if not any(collector is other for other in watching):
                watching.append(collector)
        self.names = {*self._of_all, *self._of_tokens}

    def follow(self, run: Iterator[Seen], tokens: Array | None, pool: Executor) -> None:
        show = partial(self.show, tokens)
        for seen in run:
            large = {n: v for n, v in seen.items() if getattr(v, "size", 0) >= _WORTH_A_THREAD}
            shown = pool.map(show, large.items())
            for name in seen.keys() - large.keys():
                show((name, seen[name]))
            list(shown)

    def show(self, tokens: Array | None, item: tuple[str, Any]) -> None:
        name, values = item
        if not isinstance(values, np.ndarray) or values.dtype != np.float32:
            return
        with np.errstate(all="ignore"):
            for collector in self._of_all.get(name, ()):
                collector.add(values)
            if name in self._of_tokens:
                real = without_padding(values, None if name in self._channels_first else tokens)
                self._statistics.skipped_padding |= real is not values
                for collector in self._of_tokens[name]:
                    collector.add(real)
