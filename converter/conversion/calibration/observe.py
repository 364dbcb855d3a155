"""Running samples through a model, and handing each tensor to those who watch it."""

import logging
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.collector import Collector
from onnxq.conversion.calibration.histogram import Histogram
from onnxq.conversion.calibration.moments import Moments
from onnxq.conversion.calibration.ranges import ChannelProfile, Range, RowPeaks
from onnxq.conversion.calibration.token_noise import TokenNoise
from onnxq.conversion.calibration.variance import ChannelVariance
from onnxq.conversion.calibration.watchers import Watchers
from onnxq.data.batches import Batch
from onnxq.data.padding import is_channels_first, mask_inputs, real_tokens
from onnxq.io import progress
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import (
    Array,
    Feed,
    all_values,
    array_of,
    is_constant,
    is_float32,
    name_of,
    values_by_name,
)
from onnxq.runtime.arena import arena_emptied
from onnxq.runtime.cores import workers
from onnxq.runtime.parallel_runs import parallelism_for, side_by_side, slice_by_slice
from onnxq.runtime.session import Runtime, Slot, is_large
from onnxq.runtime.sharing import cache_for
from onnxq.runtime.tracer import Seen, Tracer

logger = logging.getLogger(__name__)

_PROFILED_SAMPLES = 32
_RUNS_OF_UNTAKEN_BRANCHES = 16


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
    token_noises: dict[str, TokenNoise] = field(default_factory=dict)
    row_peaks: dict[str, RowPeaks] = field(default_factory=dict)
    skipped_padding: bool = False
    shown: set[str] = field(default_factory=set)
    """Tensors that the run must show, watched or not."""

    def entries(self) -> Iterator[tuple[str, Any, Collector]]:
        """Yield each collector, after the field and the key that it is under."""
        for kind, held in vars(self).items():
            if isinstance(held, Mapping):
                yield from ((kind, key, collector) for key, collector in held.items())


@dataclass(frozen=True)
class Observer:
    """Runs the float model on the calibration samples."""

    runtime: Runtime
    label: str
    masks_padding: bool
    batches: Spool[Batch]
    defaults: Feed = field(default_factory=dict)
    """Of the optional inputs. The samples hold these inputs too."""

    def spread(self, count: int) -> "Observer":
        """Return one that runs at most `count` of the samples."""
        return replace(self, batches=self.batches.spread(count))

    def profile(self, model: ir.Model, statistics: Statistics) -> None:
        self.spread(_PROFILED_SAMPLES).observe(model, statistics, "Profiling channels")

    def learn_types(self, model: ir.Model) -> None:
        """Only a run shows what a custom or fused operator makes."""
        if untyped := {name_of(x): Range() for x in all_values(model) if x.type is None}:
            self.spread(1).observe(model, Statistics(untyped), "Finding types")

    def observe(self, model: ir.Model, statistics: Statistics, what: str) -> None:
        """Feed the collectors, from the branches that the data never takes as well."""
        values = values_by_name(model)
        channels_first = {name for name, value in values.items() if is_channels_first(value)}
        watchers = Watchers(statistics.entries(), channels_first)
        floats = {name for name, x in values.items() if is_float32(x) and not is_constant(x)}
        shown = {
            name for name in watchers.names | statistics.shown if not is_constant(values[name])
        }
        # A run is also what tells the types that shape inference could not.
        if all(value.type for value in values.values()):
            self._gather_once(model, watchers, shown, what, is_fused=not floats <= shown)
        else:
            self._gather(model, watchers, shown, what)
        statistics.skipped_padding |= bool(watchers.padded)

    def _gather_once(
        self, model: ir.Model, watchers: Watchers, shown: set[str], what: str, *, is_fused: bool
    ) -> None:
        """Gather only what no other job has left on the cache, and leave that there too."""
        settings = (self.runtime, self.masks_padding, sorted(shown))
        feeds = (batch.feed for batch in self.batches)
        with cache_for(model, feeds, settings, is_fused=is_fused) as cache:
            labels = watchers.labels() if cache else {}
            if found := cache and cache.take(labels):
                logger.info("Reusing the statistics that another job gathered.")
                for label, state in found.items():
                    watchers.restore(labels.pop(label), state)
            self._gather(model, watchers, shown, what)
            if cache and labels:
                cache.put({label: watchers.state_of(x) for label, x in labels.items()})

    def _gather(
        self, model: ir.Model, watchers: Watchers, shown: Collection[str], what: str
    ) -> None:
        values = values_by_name(model)
        constants = {name for name in watchers.names if is_constant(values[name])}
        with arena_emptied(self.runtime.provider), workers() as pool, np.errstate(all="ignore"):
            for name in constants:
                watchers.show(name, array_of(values[name]), None)
            if watchers.names - constants:
                watchers.follow(self._steps(model, shown, what, pool), pool)
            watchers.finish(pool)

    def _steps(
        self, model: ir.Model, shown: Collection[str], what: str, pool: Executor
    ) -> Iterator[tuple[Array | None, Seen]]:
        """Yield the tensors of every run, a few at a time, each time after the real tokens."""
        batches, masks = self.batches, mask_inputs(model) if self.masks_padding else {}
        at_once, threads = parallelism_for(model, self.runtime, len(batches))
        runtime = replace(self.runtime, is_pooled=at_once > 1)
        # A large model is loaded a slice at a time, which many samples then pass through.
        slot = Slot() if is_large(model) else None
        opening = partial(runtime.open_part, label=self.label, threads=threads, slot=slot)
        tracer = Tracer(model, shown, opening)

        def run(batch: Batch, explore: bool = False) -> tuple[Array | None, Iterator[Seen]]:
            return real_tokens(batch.feed, masks), tracer.run(batch.feed, explore=explore)

        if slot:
            steps = slice_by_slice(map(run, batches))
            yield from progress.track(steps, what, len(batches) * tracer.count_steps())
        else:
            runs = map(run, progress.track(batches, what, len(batches)))
            yield from side_by_side(runs, at_once, pool)
        if tracer.has_untaken_branches:
            explored = islice(batches, _RUNS_OF_UNTAKEN_BRANCHES)
            yield from side_by_side((run(batch, explore=True) for batch in explored), 1, pool)
