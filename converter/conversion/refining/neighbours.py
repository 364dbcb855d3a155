"""Keeping a loud sample from ruining a quiet one that shares its batch.

DynamicQuantizeLinear measures one range for a whole tensor, and so for all the rows of a batch.
The ranges of a few rows are compared first. Only where they differ widely are rows run together.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.revision import quantize_weight_only
from onnxq.conversion.refining.rows import Rows
from onnxq.conversion.verification.verify import LABEL
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed, name_of, values_by_name
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan, Reason
from onnxq.passes.core.protos import weights_of
from onnxq.runtime.session import Session
from onnxq.runtime.tracer import Tracer
from onnxq.tasks.metrics import decibels

_ORIGINAL = "the original"
# Fewer rows are run of a model with many weights.
_WEIGHTS_RUN = 2**26
_QUIET_ROWS = 3
# A range that is wider by these factors costs three of the eight bits, and one.
_FAR_WIDER, _WIDER = 8, 2
_LEGIBLE_DB, _SOUND_DB, _LOST_DB = 6.0, 20.0, 10.0


@dataclass(frozen=True)
class _Answer:
    """One output for a quiet row: the original's, and the converted model's errors."""

    quiet: int
    output: int
    expected: Array
    noise_alone: float
    noise_beside: float


def spare_quiet_samples(own: Candidate, scorers: Scorers) -> Candidate:
    """Where batching would harm the user's samples, the layers at fault quantize only weights."""
    if not (own.scheme.has_data and (fault := _fault(own, scorers))):
        return own
    names, reason = fault

    def edit(plan: Plan) -> None:
        for name, layer in layers_of(own.draft.model).items():
            if name in names:
                quantize_weight_only(layer, plan, reason)

    return spare_quiet_samples(own.revised(edit), scorers)


def _fault(own: Candidate, scorers: Scorers) -> tuple[set[str], Reason] | None:
    model, plan, samples = own.draft.model, own.plan, scorers.samples
    runtime, rows = scorers.held_out.runtime, Rows(scorers.inputs)
    dynamic = [name for name, activation in plan.activations.items() if activation.is_dynamic]
    if not (dynamic and scorers.inputs and rows.can_batch):
        return None
    # A first axis need not be a batch, and then the model may refuse the rows.
    with suppress(OnnxqError), np.errstate(all="ignore"):
        weights = sum(tensor.size for _, tensor in weights_of(model))
        chosen = rows.by_loudness(samples, _WEIGHTS_RUN // max(weights, 1))
        tracer = Tracer(model, dynamic, lambda part: runtime.open_part(part, _ORIGINAL))
        ranges = np.array([_ranges(tracer, dynamic, rows.alone(row)) for row in chosen])
        if not (pairs := _worst_pairs(ranges)):
            return None
        sessions = runtime.open(model, _ORIGINAL), runtime.open(own.model, LABEL)
        answers = [
            _Answer(quiet, *found)
            for quiet, loud in pairs.items()
            for found in _trial(rows, chosen[quiet], chosen[loud], *sessions)
        ]
        if harm := min(_harms(answers), default=None):
            beside_db, alone_db, quiet = harm
            values, widened = values_by_name(model), ranges[pairs[quiet]] > _WIDER * ranges[quiet]
            faulty = (values[dynamic[index]] for index in np.flatnonzero(widened))
            readers = {name_of(node) for value in faulty for node in value.consumers()}
            text = (
                "a batch shares its dynamic range, and beside a loud sample a quiet one fell from "
                f"{alone_db:.0f} to {beside_db:.0f} dB"
            )
            names = {
                name for name, x in plan.layers.items() if name in readers and x.quantizes_inputs
            }
            return (names, Reason("accuracy", text)) if names else None
    return None


def _ranges(tracer: Tracer, names: list[str], feed: Feed) -> list[float]:
    """Return the span that each tensor's range would have. It always holds zero."""
    spans = dict.fromkeys(names, 0.0)
    for name, values in (item for seen in tracer.run(feed) for item in seen.items()):
        spans[name] = max(spans[name], float(values.max(initial=0) - values.min(initial=0)))
    return list(spans.values())


def _worst_pairs(ranges: Array) -> dict[int, int]:
    """Return the rows that lose most beside another, each with that other. Zeros lose nothing."""
    if len(ranges) < 2:
        return {}
    ratios = np.where(ranges > 0, ranges.max(0) / ranges, 0)
    worst = np.argsort(-ratios.max(1), kind="stable")[:_QUIET_ROWS]
    return {
        int(row): int(ranges[:, ratios[row].argmax()].argmax())
        for row in worst
        if ratios[row].max() >= _FAR_WIDER
    }


def _trial(
    rows: Rows, quiet: Feed, loud: Feed, original: Session, converted: Session
) -> Iterator[tuple[int, Array, float, float]]:
    """Yield each output in which the original keeps the rows apart, with its errors."""
    feeds = rows.alone_and_beside(quiet, loud)
    runs = (session.run(feed) for session in (original, converted) for feed in feeds)
    for index, outputs in enumerate(zip(*runs, strict=True)):
        forms = {(x.shape, x.dtype.kind == "f") if hasattr(x, "shape") else None for x in outputs}
        if forms != {(shape := getattr(outputs[0], "shape", ()), True)}:
            continue
        for axis in (axis for axis, size in enumerate(shape) if size == rows.size):
            expected, again, alone, beside = (x.take(0, axis).astype(float) for x in outputs)
            if _energy(expected - again) <= 1e-8 * _energy(expected):
                yield index, expected, _energy(alone - expected), _energy(beside - expected)
                break


def _harms(answers: list[_Answer]) -> Iterator[tuple[float, float, int]]:
    """Yield the SQNR beside a loud row and alone, and the quiet row, wherever that is ruined."""
    signals = [(answer, answer.expected) for answer in answers]
    # A bias may be most of a quiet answer. What tells it from another's is then the signal.
    signals += [
        (answer, answer.expected - other.expected)
        for answer, other in permutations(answers, 2)
        if (answer.output, answer.expected.shape) == (other.output, other.expected.shape)
    ]
    for answer, signal in signals:
        noises = (answer.noise_alone, answer.noise_beside)
        alone, beside = (decibels(_energy(signal), max(noise, 1e-30)) or 0 for noise in noises)
        if alone > _LEGIBLE_DB and beside < min(_SOUND_DB, alone - _LOST_DB):
            yield beside, alone, answer.quiet


def _energy(values: Array) -> float:
    return float(np.square(values).sum())
