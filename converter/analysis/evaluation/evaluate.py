"""Accuracy, agreement, speed and size of several models on the same data."""

import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import onnx_ir as ir

from onnxq.analysis.config import EvalConfig
from onnxq.analysis.evaluation.result import Evaluation, ModelScore
from onnxq.analysis.rubric import Answered, Rubric, first_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.analysis.scoring import outputs_of, sessions_for, worst_of
from onnxq.data.batches import Batch, Data
from onnxq.data.config import ShapeOption
from onnxq.data.inputs import InputSpec
from onnxq.data.source import DataSource
from onnxq.data.streams import Stream, with_states
from onnxq.io import progress
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.protos import weights_of
from onnxq.runtime.config import Libraries
from onnxq.runtime.providers import CPU, short_name
from onnxq.runtime.session import Runtime
from onnxq.runtime.timing import latency_ms
from onnxq.tasks.accuracy import class_scores
from onnxq.tasks.metrics import WORST_DB
from onnxq.tasks.probe import Outputs

logger = logging.getLogger(__name__)

# A session's idle threads slow the next one, so each runs many batches before it hands over.
_TURN_S = 1.0
_TURN_BYTES = 2**26
_TURN_BATCHES = 256
_ENOUGH_ROWS_TO_DOUBT = 20
_LEAST_SOUND_METRIC = 5.0


def evaluate(
    *models: ModelSource | Sequence[ModelSource],
    data: Data,
    labels: str | os.PathLike[str] | None = None,
    resize: int | str | None = None,
    fit: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    samples: int | None = None,
    batch_size: int = 1,
    shape: ShapeOption = None,
    task: str | os.PathLike[str] | None = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
) -> Evaluation:
    """Run models on the same data in default ONNX Runtime sessions, and measure them.

    Agreement and SQNR are against the first model. `samples` limits how much data is read.
    """
    config = EvalConfig.of(
        data=data,
        labels=labels,
        resize=resize,
        fit=fit,
        tokenizer=tokenizer,
        max_length=max_length,
        samples=samples,
        batch_size=batch_size,
        shape=shape,
        task=task,
        custom_ops=custom_ops,
        provider=provider,
    )
    loaded, source, runtime = (
        _load_all(models),
        DataSource(config, reads_annotations=True),
        Runtime.of(config),
    )
    stops = [config.samples] if config.samples else []
    inputs = _common_inputs(loaded, source)
    batches = source.batches(inputs, config.batch_size, stops)
    runs = [_ModelRun(model, runtime) for model in loaded]
    batches = with_states(batches, inputs, lambda: runs[0].sessions[0])
    if runtime.provider == CPU:
        _note_narrow_floats(loaded)
    total = config.samples and math.ceil(config.samples / config.batch_size)
    batches = iter(progress.track(_first(batches, config.samples), "Scoring", total))
    original = Stream(runs[0].sessions[0])
    answers = ((batch, outputs_of(original, batch)) for batch in batches)
    earliest = first_answers(answers)
    rubric, timed = Rubric.of(loaded[0].model, earliest, config, False), earliest[0][0]
    del loaded  # The sessions hold their own weights.

    scores = _score(runs, rubric, chain(earliest, answers))
    _doubt_labels(runs[0].label, scores[0], timed, earliest[0][1])
    classes = class_scores(runs[0].sessions[0].run(timed.feed))
    rows = timed.count + timed.padding if classes is None else len(classes)
    times = latency_ms([run.sessions[0] for run in runs], timed.feed)
    figures = (
        run.result(score, ms, rows) for run, score, ms in zip(runs, scores, times, strict=True)
    )
    return Evaluation(tuple(figures), scores[0].samples, rows, short_name(runtime.provider))


class _ModelRun:
    """One model, in the sessions that it is scored in."""

    def __init__(self, loaded: LoadedModel, runtime: Runtime) -> None:
        self.label, self._size_bytes = loaded.label, loaded.size_bytes
        self._path = loaded.label if loaded.files else None
        self.sessions = [*sessions_for(loaded.model, loaded.label, runtime, is_timed=True)]

    def result(self, score: Score, latency_ms: float, rows: int) -> ModelScore:
        """Return the figures, with a warning for any that would mislead."""
        if score.non_finite or score.unchecked:
            logger.warning("%s gives NaN or infinity for some samples.", self.label)
        elif score.sqnr_db == WORST_DB:
            logger.warning(
                "%s has no output shaped as one of the first model's, so its SQNR reads %d dB.",
                self.label,
                WORST_DB,
            )
        figures: dict[str, Any] = score.figures() | score.metrics
        return ModelScore(
            **figures,
            path=self._path,
            latency_ms=latency_ms,
            throughput=1000 * rows / latency_ms,
            size_bytes=self._size_bytes,
        )


def _load_all(models: Sequence[ModelSource | Sequence[ModelSource]]) -> list[LoadedModel]:
    sources: list[ModelSource] = []
    for item in models:
        sources += item if isinstance(item, Sequence) and not isinstance(item, str) else [item]
    if not sources:
        raise OnnxqError("There is no model to evaluate. Pass one or more paths or ModelProtos.")
    return [
        model if model.files else replace(model, label=f"model {number}")
        for number, model in enumerate(map(load_model, sources), 1)
    ]


def _common_inputs(models: list[LoadedModel], source: DataSource) -> list[InputSpec]:
    """Return inputs that suit every model: a size that any of them fixes is fixed."""
    common = source.inputs_of(models[0].model)
    for model in models[1:]:
        own = {spec.name: spec for spec in source.inputs_of(model.model)}
        merged = [both for spec in common if (both := _merged(spec, own.get(spec.name)))]
        if not len(merged) == len(common) == len(own):
            raise OnnxqError(
                f"The models' inputs differ: {model.label} takes {_listing(own.values())}, but "
                f"{models[0].label} is fed {_listing(common)}. Evaluate them one at a time."
            )
        common = merged
    return common


def _merged(spec: InputSpec, other: InputSpec | None) -> InputSpec | None:
    if other is None or other.type_name != spec.type_name:
        return None
    if spec.shape is None or other.shape is None:
        return other if spec.shape is None else spec
    if len(spec.shape) != len(other.shape):
        return None
    sizes = [{*pair} - {None} for pair in zip(spec.shape, other.shape, strict=True)]
    if any(len(fixed) > 1 for fixed in sizes):
        return None
    return replace(spec, shape=tuple(next(iter(fixed), None) for fixed in sizes))


def _listing(inputs: Iterable[InputSpec]) -> str:
    return ", ".join(f"{spec.name!r} ({spec})" for spec in inputs) or "no input"


def _first(batches: Iterable[Batch], samples: int | None) -> Iterator[Batch]:
    count = 0
    for batch in batches:
        yield batch
        if (count := count + batch.count) == samples:
            return


def _score(runs: list[_ModelRun], rubric: Rubric, answers: Iterator[Answered]) -> list[Score]:
    """Score every model against the first one's answers."""
    own = ScoreMeter(rubric, runs[0].label, uses_labels=True)
    meters = [
        {Stream(x): ScoreMeter(rubric, run.label, uses_labels=True) for x in run.sessions}
        for run in runs[1:]
    ]
    while turn := _take_turn(answers):
        for batch, expected in turn:
            own.add(batch, expected, expected)
        for stream, meter in (pair for by_session in meters for pair in by_session.items()):
            for batch, expected in turn:
                meter.add(batch, expected, outputs_of(stream, batch))
    return [own.result(), *(worst_of(x.result() for x in found.values()) for found in meters)]


def _take_turn(answers: Iterator[Answered]) -> list[Answered]:
    turn = []
    held, deadline = 0, time.perf_counter() + _TURN_S
    for batch, outputs in answers:
        turn.append((batch, outputs))
        held += sum(getattr(a, "nbytes", 0) for a in (*batch.feed.values(), *outputs.values()))
        if held > _TURN_BYTES or len(turn) == _TURN_BATCHES or time.perf_counter() > deadline:
            break
    return turn


def _doubt_labels(label: str, score: Score, batch: Batch, outputs: Outputs) -> None:
    if not score.metrics:
        if batch.labels is not None:
            logger.warning(
                "The labels are unused: %s is judged by the task %s, which has no metric for them.",
                label,
                score.task,
            )
        return
    (metric, reached), *_ = score.metrics.items()
    scores = class_scores(list(outputs.values()))
    chance = _LEAST_SOUND_METRIC if scores is None else 100 / scores.shape[1]
    is_low = metric != "metric" and reached <= max(chance, _LEAST_SOUND_METRIC)
    if is_low and score.samples >= _ENOUGH_ROWS_TO_DOUBT:
        logger.warning(
            "%s scores only %.1f%%. Check that the labels number its classes from 0, and that "
            "samples are prepared as it expects. Class names are numbered in sorted order, so none "
            "may be missing.",
            label,
            reached,
        )


def _note_narrow_floats(models: list[LoadedModel]) -> None:
    types: set[ir.DataType] = {w.dtype for model in models for _, w in weights_of(model.model)}
    if any(dtype.is_floating_point() and dtype.bitwidth < 32 for dtype in types):
        logger.info(
            "Times are from the CPU, which has no fast float16 or float8 arithmetic. "
            "They say nothing of those formats' speed on a GPU or an accelerator."
        )
