"""The one judge: how far a model's answers are from the original's.

Verification, budgets, `compare`, `eval`, `finetune` and the report all score a model here, so
that they cannot disagree.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from onnxq.analysis.rubric import Rubric, first_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.analysis.texts import with_texts
from onnxq.data.batches import Batch
from onnxq.generation.program import ONE_FILE, Program, Runner
from onnxq.io import progress
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, is_array, name_of
from onnxq.runtime.recent import Recent
from onnxq.runtime.session import Runtime, Session, is_large
from onnxq.runtime.sharing import cache_for
from onnxq.runtime.support import computes_in
from onnxq.targets.backend import Stage, Use
from onnxq.targets.opening import backend_of
from onnxq.tasks.config import TaskConfig
from onnxq.tasks.metrics import flattened
from onnxq.tasks.probe import Outputs, shaped_by_values

logger = logging.getLogger("onnxq")

_AS_WRITTEN = "the figures are the worse ones with every float16 result rounded, as on the device"
_SHARED_BYTES = 2**27


def outputs_of(runner: Runner, batch: Batch, free: Collection[str] = ()) -> Outputs:
    """Run a batch, less the rows that only fill it. A `free` output has no row for each sample."""
    outputs = {name: _plain(x) for name, x in runner.run(batch).items()}
    return {name: x if name in free else batch.real_rows(x) for name, x in outputs.items()}


def _plain(output: Any) -> Any:
    """A ZipMap gives each row's scores as a dict by class. float16 would overflow in a task."""
    if is_array(output, "f") and output.dtype == np.float16:
        return output.astype(np.float32)
    is_zipped = isinstance(output, list) and output and isinstance(output[0], dict)
    return np.array([flattened(row) for row in output], np.float32) if is_zipped else output


def openers(model: ir.Model, label: str, use: Use) -> dict[str, Callable[[], Session]]:
    """Return how to open each session that a model is scored in, the user's own first.

    A CPU runs most float16 nodes in float32 without rounding between them. That hides the
    overflow that a GPU would show, so such a model is also run as written.
    """
    backend = backend_of(model, label, use)
    # A search goes on after a failure, where a verdict raises it.
    name = f"for a {use.stage}" if backend.is_wanted(use) else "default"
    ways: dict[str, Callable[[], Session]] = {name: lambda: backend.open(model, label, use)}
    if computes_in(model, ir.DataType.FLOAT16):
        ways["as written"] = lambda: use.runtime.open_rounding(model, label)
    return ways


def worst_of(scores: Sequence[Score]) -> Score:
    """The first is from the user's own session, which the result names."""
    worst = min(
        scores,
        key=lambda x: (not x.non_finite, x.verdict != "broken", x.verdict == "good", x.least_db),
    )
    own = scores[0].verified_with
    if own and worst is not scores[0]:
        own = own.noting(_AS_WRITTEN)
    return replace(worst, verified_with=own)


def result_of(meter: ScoreMeter, session: Session) -> Score:
    return replace(meter.result(), verified_with=session.verified_with)


def _is_small(outputs: Outputs, names: list[str], count: int) -> bool:
    arrays = [x for x in outputs.values() if is_array(x, "biuf")]
    return len(arrays) == len(names) and count * sum(x.nbytes for x in arrays) <= _SHARED_BYTES


class Scorer:
    """Stores the original's answers, so that a large one need not stay loaded beside its rival."""

    def __init__(
        self,
        original: LoadedModel,
        batches: Spool[Batch],
        runtime: Runtime,
        config: TaskConfig,
        *,
        is_synthetic: bool = False,
        uses_labels: bool = False,
        program: Program = ONE_FILE,
    ) -> None:
        """A model is scored by the answers of the whole `program`, in the original's place."""
        self.program = program
        self.stage: Stage = "verdict"
        self.original, self.runtime, self._uses_labels = original, runtime, uses_labels
        self._of_original, self._of_rival = Recent(), Recent()
        self._free = shaped_by_values(original.model)
        self._answer(batches)
        first = first_answers(zip(batches, self.answers, strict=True))
        self.rubric = Rubric.of(original.model, first, config, is_synthetic, program.chain)

    def on(self, batches: Spool[Batch]) -> Self:
        """Return a scorer against the same original and task, on other samples."""
        other = copy(self)
        other._answer(batches)
        return other

    def at(self, stage: Stage) -> Self:
        """Return a scorer with the same answers, for another stage of the work."""
        other = copy(self)
        other.stage = stage
        return other

    def on_each(self, parts: Iterable[Spool[Batch]]) -> Iterator[Self]:
        """Read a part only when it is asked for, and stop at the end of the data."""
        return map(self.on, readable(parts))

    def for_graph(self, graph: LoadedModel, program: Program) -> Self:
        """Return a scorer with the same answers, for another graph of the program."""
        other = copy(self)
        other.original, other.program = graph, program
        return other

    @property
    def values_of_a_batch(self) -> int:
        return sum(flattened(output).size for output in self.answers[0].values())

    def recent(self, model: ir.Model) -> Recent:
        """Return where the sessions of `model` are kept, for scorers on other samples too."""
        return self._of_original if model is self.original.model else self._of_rival

    def open(self, model: ir.Model, label: str) -> Session:
        name, open_ = next(iter(self._openers(model, label).items()))
        return self.recent(model).get(model, name, open_)

    @property
    def use(self) -> Use:
        def feeds(count: int) -> list[Feed]:
            return [batch.feed for batch in self.feeds(count)]

        return Use(self.runtime, self.stage, self.original.model, feeds, self.program.genai_config)

    def _openers(self, model: ir.Model, label: str) -> dict[str, Callable[[], Session]]:
        is_original = model is self.original.model
        return openers(model, label, Use(self.runtime, "trial") if is_original else self.use)

    def feeds(self, count: int) -> Spool[Batch]:
        """Return what the original graph is fed, for at most so many of the samples."""
        return self.program.feeds(self.batches.spread(count))

    def with_texts(self, score: Score, model: ir.Model, label: str) -> Score:
        """Add to the score of `model` both models' words, if the task has any."""

        def runners() -> Iterator[Runner]:
            original = self.original
            yield self.program.runner(self.open(original.model, original.label), is_original=True)
            yield self.program.runner(self.open(model, label))

        # A large original would not fit beside the quantized weights.
        return with_texts(score, self.program.chain, None if is_large(model) else runners())

    def score(self, model: ir.Model, label: str, *, gives_up_db: float = -math.inf) -> Score:
        """Below `gives_up_db` the score may be from one session, and so higher than the worst.

        The default session comes last: for float16, loading it takes the square of the nodes.
        """
        scores: list[Score] = []
        for name, open_ in reversed(self._openers(model, label).items()):
            scores.insert(0, self.score_in(self.recent(model).get(model, name, open_)))
            if scores[0].least_db < gives_up_db:
                break
        return worst_of(scores)

    def score_in(self, session: Session) -> Score:
        self._add(meter := self._meter(), session)
        return result_of(meter, session)

    def answers_in(self, session: Session) -> Iterator[Outputs]:
        runs = progress.track(self.batches, "Checking the outputs", len(self.batches))
        runner = self.program.runner(session)
        return (outputs_of(runner, batch, self._free) for batch in runs)

    def settled(self, score: Score, model: ir.Model, label: str, further: Iterable[Self]) -> Score:
        """Return `score`, or if that is open, one on as many `further` samples as settle it."""
        meters, further = dict[str, ScoreMeter](), iter(further)
        while not score.is_settled and (more := next(further, None)):
            parts = [more] if meters else [self, more]
            scores = []
            for name, open_ in self._openers(model, label).items():
                meter = meters.setdefault(name, self._meter())
                session = self.recent(model).get(model, name, open_)
                for part in parts:
                    part._add(meter, session)
                scores.append(result_of(meter, session))
            score = worst_of(scores)
        return score

    def baseline(self) -> Score:
        """Return the original's own score, which has its metrics."""
        meter = self._meter()
        for batch, expected in zip(self.batches, self.answers, strict=True):
            meter.add(batch, expected, expected)
        return meter.result()

    def _answer(self, batches: Spool[Batch]) -> None:
        """The jobs of a batch run the original once, if its answers are small arrays."""
        self.batches, model = batches, self.original.model
        sharing = cache_for(model, batches, (self.runtime, "answers"))
        with sharing if self.program.is_alone else nullcontext() as cache:
            numbers = [str(number) for number in range(len(batches))]
            names = [name_of(value) for value in model.graph.outputs]
            if cache and len(found := cache.take(numbers)) == len(numbers):
                rows = (found[number].values() for number in numbers)
                self.answers = Spool[Outputs](dict(zip(names, x, strict=True)) for x in rows)
                return
            runner = self.program.runner(self.open(model, self.original.label), is_original=True)
            runs = progress.track(batches, "Running the original", len(batches))
            self.answers = Spool(outputs_of(runner, batch, self._free) for batch in runs)
            if cache and all(_is_small(x, names, len(batches)) for x in self.answers):
                states = ({str(i): x[name] for i, name in enumerate(names)} for x in self.answers)
                cache.put(dict(zip(numbers, states, strict=True)))

    def _meter(self) -> ScoreMeter:
        return ScoreMeter(self.rubric, "the model", uses_labels=self._uses_labels)

    def _add(self, meter: ScoreMeter, session: Session) -> None:
        for answers in zip(self.batches, self.answers, self.answers_in(session), strict=True):
            meter.add(*answers)


def readable(parts: Iterable[Spool[Batch]]) -> Iterator[Spool[Batch]]:
    try:
        yield from takewhile(len, parts)
    except OnnxqError as error:  # Nobody asked for these, and the work on the others is done.
        logger.warning("The verdict could use more samples, but they cannot be read. %s", error)
