"""Accuracy, agreement, speed and size of several models on the same data."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxq.analysis.evaluation.contestant import Contestant, Outputs
from onnxq.analysis.evaluation.result import Evaluation
from onnxq.data.batches import Batch, Data, read_batches
from onnxq.data.inputs import InputSpec, ShapeOption, input_specs
from onnxq.io import progress
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.remote.trust import refuse_remote_code
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.protos import weights_of
from onnxq.runtime.providers import CPU, short_name
from onnxq.runtime.session import Libraries, Runtime
from onnxq.runtime.timing import latency_ms
from onnxq.tasks.metrics import class_scores

logger = logging.getLogger(__name__)

# A session's idle threads slow the next one, so each runs many batches before it hands over.
_TURN_S = 1.0
_TURN_BYTES = 2**26
_TURN_BATCHES = 256
_ENOUGH_ROWS_TO_DOUBT = 20


def evaluate(
    *models: ModelSource | Sequence[ModelSource],
    data: Data,
    resize: int | str | None = None,
    samples: int | None = None,
    batch_size: int = 1,
    shape: ShapeOption = None,
    custom_ops: Libraries = (),
    provider: str | None = None,
) -> Evaluation:
    """Run models on the same data in default ONNX Runtime sessions, and measure them.

    Agreement and SQNR are against the first model. `samples` limits how much data is read.
    """
    if samples is not None and (not isinstance(samples, int) or samples < 1):
        raise OnnxqError(f"--samples is a whole number from 1 up, not {samples!r}.")
    refuse_remote_code("--custom-ops", custom_ops)
    loaded, runtime = _load_all(models), Runtime.of(custom_ops, provider)
    inputs = _common_inputs(loaded, shape)
    stops = [samples] if samples else []
    batches = read_batches(data, inputs, batch_size=batch_size, resize=resize, stops=stops)
    contestants = [Contestant(model, runtime) for model in loaded]
    if runtime.provider == CPU:
        _note_narrow_floats(loaded)
    del loaded  # The sessions hold their own weights.

    total = math.ceil(samples / batch_size) if samples else None
    timed, count = _score(contestants, progress.track(_first(batches, samples), "Scoring", total))
    _doubt_labels(contestants[0], timed)
    scores = class_scores(contestants[0].session.run(timed.feed))
    rows = timed.count + timed.padding if scores is None else len(scores)
    times = latency_ms([contestant.session for contestant in contestants], timed.feed)
    figures = tuple(c.score(ms, rows) for c, ms in zip(contestants, times, strict=True))
    return Evaluation(figures, count, rows, short_name(runtime.provider))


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


def _common_inputs(models: list[LoadedModel], shape: ShapeOption) -> list[InputSpec]:
    """Return inputs that suit every model: a size that any of them fixes is fixed."""
    common = input_specs(models[0].model, shape)
    for model in models[1:]:
        own = {spec.name: spec for spec in input_specs(model.model, shape)}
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


def _score(contestants: list[Contestant], batches: Iterator[Batch]) -> tuple[Batch, int]:
    """Judge every model on every batch. Return the first batch, and the number of samples."""
    first, *others = contestants
    earliest, count = None, 0
    while turn := _take_turn(first, batches):
        earliest = earliest or turn[0][0]
        for batch, reference in turn:
            first.judge(batch, reference, reference)
            count += batch.count
        for other in others:
            for batch, reference in turn:
                other.judge(batch, other.run(batch), reference)
    assert earliest is not None
    return earliest, count


def _take_turn(first: Contestant, batches: Iterator[Batch]) -> list[tuple[Batch, Outputs]]:
    turn = []
    held, deadline = 0, time.perf_counter() + _TURN_S
    for batch in batches:
        outputs = first.run(batch)
        turn.append((batch, outputs))
        held += sum(getattr(a, "nbytes", 0) for a in (*batch.feed.values(), *outputs.values()))
        if held > _TURN_BYTES or len(turn) == _TURN_BATCHES or time.perf_counter() > deadline:
            break
    return turn


def _doubt_labels(first: Contestant, batch: Batch) -> None:
    top1, accuracy = first.accuracy.top1(), first.accuracy
    if top1 is None:
        if batch.labels is not None:
            logger.warning(
                "The labels are unused: %s has no single float output of [rows, classes].",
                first.label,
            )
    elif accuracy.rows >= _ENOUGH_ROWS_TO_DOUBT and top1 <= max(100 / accuracy.classes, 5):
        logger.warning(
            "%s scores only %.1f%%. Check that the labels number its %d classes from 0. "
            "Class names are numbered in sorted order, so none may be missing.",
            first.label,
            top1,
            accuracy.classes,
        )


def _note_narrow_floats(models: list[LoadedModel]) -> None:
    types: set[ir.DataType] = {w.dtype for model in models for _, w in weights_of(model.model)}
    if any(dtype.is_floating_point() and dtype.bitwidth < 32 for dtype in types):
        logger.info(
            "Times are from the CPU, which has no fast float16 or float8 arithmetic. "
            "They say nothing of those formats' speed on a GPU or an accelerator."
        )
