"""Repeating torch's generations in ONNX Runtime, where the graph feeds on its own cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.exporting.check import MIN_SQNR_DB, Check, check_format
from onnxq.exporting.generative import layout
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed
from onnxq.runtime.session import Runtime, Session
from onnxq.tasks.metrics import ErrorMeter

ONE_PASS = "`onnxq export` gives one pass of it, if you name a file with -o, and leave --cache out."


@dataclass(frozen=True)
class Step:
    feed: Feed
    """The decoder's inputs, but for its cache."""
    logits: Array

    def without_padding(self, logits: Array) -> Array:
        """Padding attends to nothing, so what it predicts is up to each kernel."""
        if layout.MASK not in self.feed or logits.shape != self.logits.shape:
            return logits
        kept: Array = logits[self.feed[layout.MASK][:, -logits.shape[1] :] == 1]
        return kept


@dataclass(frozen=True)
class Generation:
    """A prompt and the cached steps after it, as torch ran them."""

    source: Feed
    """The encoder's inputs, or nothing."""
    steps: Sequence[Step]
    empty_past: Feed

    @property
    def batch(self) -> int:
        return len(self.steps[0].logits)


@dataclass(frozen=True)
class CachedCheck(Check):
    cached_steps: int
    """How many steps followed the prompt."""


def check_generations(
    encoder: ir.Model | None,
    decoder: ir.Model,
    generations: Sequence[Generation],
    runtime: Runtime,
    label: str,
) -> CachedCheck:
    """Refuse graphs that differ from torch at any step."""
    meters = []
    for model, compare in ((encoder, _encoded), (decoder, _decoded)):
        if model is None:
            continue
        check_format(model, label)
        session = runtime.open(model, f"the export of {label}")
        for generation in generations:
            for what, want, got in compare(session, generation):
                where = f"{what}, in a batch of {generation.batch}"
                meters.append(_measured(want, got, where, label).result())
    worst, first = min(error.rank for error in meters), generations[0]
    sqnr_db, largest = None if math.isinf(worst) else worst, max(x.max_abs for x in meters)
    return CachedCheck("torch", first.batch, sqnr_db, largest, len(first.steps) - 1)


def _encoded(session: Session, generation: Generation) -> Iterator[tuple[str, Array, Array]]:
    (states,) = session.run(generation.source)
    yield "the encoder's result", generation.steps[0].feed[layout.ENCODER_STATES], states


def _decoded(session: Session, generation: Generation) -> Iterator[tuple[str, Array, Array]]:
    past = dict(generation.empty_past)
    for index, step in enumerate(generation.steps):
        branch = {layout.USE_CACHE: np.array([index > 0])} if generation.source else {}
        logits, *presents = session.run(step.feed | past | branch)
        for name, array in zip(session.output_names[1:], presents, strict=True):
            if index == 0 or not layout.is_cross(name):
                past[layout.past_of(name)] = array
        what = f"the logits of cached step {index}" if index else "the logits of the prompt"
        yield what, step.without_padding(step.logits), step.without_padding(logits)


def _measured(want: Array, got: Array, where: str, label: str) -> ErrorMeter:
    meter = ErrorMeter()
    meter.add(want, got)
    if meter.compared and not meter.count:
        raise OnnxqError(
            f"{label} gives no finite value for {where}, so the export cannot be checked. "
            "Look at its weights."
        )
    if (sqnr_db := meter.result().rank) < MIN_SQNR_DB:
        fault = f"an SQNR of {sqnr_db:.1f} dB, where {MIN_SQNR_DB:.0f} dB is required"
        if meter.misshapen:
            fault = f"the shape {list(got.shape)} instead of {list(want.shape)}"
        raise OnnxqError(
            f"The export of {label} does not match torch on {where}: it has {fault}. Nothing was "
            "written. The model's code may branch on a size or keep state outside its cache. "
            + ONE_PASS
        )
    return meter
