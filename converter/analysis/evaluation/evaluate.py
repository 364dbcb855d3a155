"""Accuracy, agreement, speed and size of several models on the same data."""

import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import onnx_ir as ir

from onnxq.analysis.config import EvalConfig
from onnxq.analysis.evaluation.result import Evaluation, ModelScore
from onnxq.analysis.rubric import Answered, Rubric, first_answers, next_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.analysis.scoring import openers, outputs_of, result_of, worst_of
from onnxq.analysis.speed import Pace, paces_of
from onnxq.analysis.texts import with_texts
from onnxq.data.batches import Batch, Data
from onnxq.data.config import ShapeOption
from onnxq.data.inputs import InputSpec
from onnxq.data.source import DataSource
from onnxq.data.split import HELD_OUT_SAMPLES
from onnxq.data.streams import Stream, as_stream, with_states
from onnxq.exporting.pretrained import graphs_of
from onnxq.generation.chain import Chain
from onnxq.generation.generator import Generator
from onnxq.generation.graphs import Graphs
from onnxq.generation.program import Runner
from onnxq.generation.prompts import Prompts
from onnxq.io import progress
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.protos import weights_of
from onnxq.runtime.config import Libraries
from onnxq.runtime.providers import CPU
from onnxq.runtime.session import Runtime, Session
from onnxq.targets.backend import Use
from onnxq.tasks.accuracy import class_scores
from onnxq.tasks.metrics import WORST_DB
from onnxq.tasks.probe import shaped_by_values

logger = logging.getLogger(__name__)

# A session's idle threads slow the next one, so each runs many batches before it hands over.
_TURN_S = 1.0
_TURN_BATCHES = 256
_USUAL_WINDOWS = 64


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
    """Run models on the same data and measure them, each on the runtime that it is for.

    Agreement and SQNR are against the first model. `samples` limits how much data is read.
    """
    config = EvalConfig.of_call(locals())
    loaded, runtime = _load_all(models), Runtime.of(config)
    for one, other in itertools.permutations(loaded, 2):
        one.require_inputs_of(other)
    chains = [next(iter(graphs.chains(config)), None) for graphs in loaded]
    if chain := chains[0]:
        batches, total = _prompts(Prompts(config, chain=chain, runtime=runtime), config.samples)
    else:
        batches = _batches(config, loaded, lambda: runs[0].session)
        total = config.samples and math.ceil(config.samples / config.batch_size)
    _require_one_kind(loaded, chains)
    # A plugin is for the results, and the first model is their reference.
    own = replace(runtime, plugin="") if len(loaded) > 1 else runtime
    runs = [_ModelRun(loaded[0], chain, [Use(own)] * len(loaded[0].preferred))]
    if runtime.provider == CPU:
        _note_narrow_floats([model for graphs in loaded for model in graphs.preferred])
    original, batches = runs[0].runners[0], iter(progress.track(batches, "Scoring", total))
    free = shaped_by_values(loaded[0].models[-1].model)
    answers = ((batch, outputs_of(original, batch, free)) for batch in batches)
    earliest = first_answers(answers)
    rubric = Rubric.of(loaded[0].models[-1].model, earliest, config, False, chain)
    timed, feeds = earliest[0][0], [batch.feed for batch, _ in earliest]
    for graphs, own_chain in zip(loaded[1:], chains[1:], strict=True):
        originals: list[ir.Model | None] = [x.model for x in loaded[0].preferred]
        if len(originals) != len(graphs.preferred):
            originals = [None] * len(graphs.preferred)
        uses = [Use(runtime, original=x, feeds=lambda count: feeds[:count]) for x in originals]
        runs.append(_ModelRun(graphs, own_chain, uses))

    scores = _score(runs, rubric, itertools.chain(earliest, answers))
    _doubt_labels(runs[0].label, scores[0], timed)
    classes = None if chain else class_scores(runs[0].session.run(timed.feed))
    rows = timed.count + timed.padding if classes is None else len(classes)
    paces = paces_of([run.timed for run in runs], timed.feed)
    measured = zip(runs, scores, paces, strict=True)
    figures = (run.result(score, pace, rows, original) for run, score, pace in measured)
    return Evaluation(
        tuple(figures), scores[0].samples, rows, runtime.name, scores[0].label_problem
    )


class _ModelRun:
    """One model, in the sessions that it is scored in."""

    def __init__(self, graphs: Graphs, chain: Chain | None, uses: Sequence[Use]) -> None:
        self.label, self._size_bytes = graphs.label, graphs.size_bytes
        self._path = graphs.label if graphs.files else None
        config = chain.genai_config if chain else None
        uses = [replace(use, genai_config=config, is_timed=True) for use in uses]
        each = [
            [open_() for open_ in openers(x.model, x.label, use).values()]
            for x, use in zip(graphs.preferred, uses, strict=True)
        ]
        self.session, self._chain = each[-1][0], chain
        # All graphs in their default sessions, and then any float16 ones as they are written.
        ways = [[x[0] for x in each], [x[-1] for x in each]][: max(map(len, each))]
        self.runners: list[Runner] = [Generator(chain, x) if chain else Stream(x[-1]) for x in ways]
        self.timed = Stream(x) if (x := self.session.for_timing) else self.runners[0]

    def result(self, score: Score, pace: Pace, rows: int, original: Runner) -> ModelScore:
        """Return the figures, with a warning for any that would mislead."""
        if score.non_finite or score.unchecked:
            logger.warning("%s gives NaN or infinity for some samples.", self.label)
        elif score.sqnr_db == WORST_DB:
            logger.warning(
                "%s has no output shaped as one of the first model's, so its SQNR reads %d dB.",
                self.label,
                WORST_DB,
            )
        score = with_texts(score, self._chain, (original, self.runners[0])).as_deployed()
        if score.failure:
            logger.warning("%s", score.failure)
        figures: dict[str, Any] = score.figures() | score.metrics
        return ModelScore(
            **figures,
            path=self._path,
            **asdict(pace),
            throughput=1000 * rows / pace.latency_ms,
            size_bytes=self._size_bytes,
        )


def _load_all(models: Sequence[ModelSource | Sequence[ModelSource]]) -> list[Graphs]:
    sources: list[ModelSource] = []
    for item in models:
        sources += item if isinstance(item, Sequence) and not isinstance(item, str) else [item]
    if not sources:
        raise OnnxqError("There is no model to evaluate. Pass one or more paths or ModelProtos.")
    return [graphs_of(source, f"model {number}") for number, source in enumerate(sources, 1)]


def _require_one_kind(models: list[Graphs], chains: list[Chain | None]) -> None:
    kinds = [chain and (chain.task, chain.encoder is None) for chain in chains]
    for model, kind, chain in zip(models[1:], kinds[1:], chains[1:], strict=True):
        if kind != kinds[0]:
            raise OnnxqError(
                f"{model.label} and {models[0].label} are different kinds of model, and cannot "
                "take the same samples. Evaluate them one at a time."
            )
        if chain and chains[0]:
            chain.require_tokens_of(chains[0])


def _prompts(prompts: Prompts, samples: int | None) -> tuple[Iterator[Batch], int | None]:
    """Return them, and how many if that is known. Running text may be of any length."""
    if prompts.chain.encoder:
        return islice(prompts.batches(), samples), samples
    windows = [*prompts.batches(stops=[samples or _USUAL_WINDOWS + 1])]
    if not samples and len(windows) > _USUAL_WINDOWS:
        logger.info("Scoring the text's first %d windows. --samples takes more.", _USUAL_WINDOWS)
        windows.pop()
    return iter(windows), len(windows)


def _batches(
    config: EvalConfig, graphs: list[Graphs], open_original: Callable[[], Session]
) -> Iterator[Batch]:
    models = [one.models[-1] for one in graphs]
    source = DataSource(config, reads_annotations=True).for_models(models)
    inputs = _common_inputs(graphs, source)
    read = source.batches(inputs, config.batch_size, [config.samples] if config.samples else [])
    first = next(read)
    read = itertools.chain([first], read)
    if first.labels is None:  # Labels are about the samples as they are.
        read, inputs = as_stream(read, inputs, models[0].model, config.samples or HELD_OUT_SAMPLES)
    return _first(with_states(read, inputs, open_original), config.samples)


def _common_inputs(graphs: list[Graphs], source: DataSource) -> list[InputSpec]:
    """Return inputs that suit every model: a size that any of them fixes is fixed."""
    models = [one.models[-1] for one in graphs]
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
    if other is None:
        return None
    spec, other = spec.as_wide_as(other), other.as_wide_as(spec)
    if other.type_name != spec.type_name:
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
        {x: ScoreMeter(rubric, run.label, uses_labels=True) for x in run.runners}
        for run in runs[1:]
    ]
    free = [name for name, kind in rubric.kinds.items() if kind.has_free_length]
    while turn := next_answers(answers, _TURN_BATCHES, _TURN_S):
        for batch, expected in turn:
            own.add(batch, expected, expected)
        for runner, meter in (pair for by_session in meters for pair in by_session.items()):
            for batch, expected in turn:
                meter.add(batch, expected, outputs_of(runner, batch, free))
    each = zip(runs, [[own], *(x.values() for x in meters)], strict=True)
    return [worst_of([result_of(x, run.session) for x in found]) for run, found in each]


def _doubt_labels(label: str, score: Score, batch: Batch) -> None:
    if score.label_problem:
        logger.warning("Check that the labels fit %s. %s", label, score.label_problem)
    elif not score.metrics and batch.labels is not None:
        logger.warning(
            "The labels are unused: %s is judged by the task %s, which has no metric for them.",
            label,
            score.task,
        )


def _note_narrow_floats(models: list[LoadedModel]) -> None:
    types: set[ir.DataType] = {w.dtype for model in models for _, w in weights_of(model.model)}
    if any(dtype.is_floating_point() and dtype.bitwidth < 32 for dtype in types):
        logger.info(
            "Times are from the CPU, which has no fast float16 or float8 arithmetic. "
            "They say nothing of those formats' speed on a GPU or an accelerator."
        )
