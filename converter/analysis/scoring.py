"""The one judge: how far a model's answers are from the original's.

Verification, budgets, `compare`, `eval`, `finetune` and the report all score a model here, so
that they cannot disagree.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from onnxq.analysis.rubric import Rubric, first_answers
from onnxq.analysis.score import Score, ScoreMeter
from onnxq.data.batches import Batch
from onnxq.data.streams import Stream
from onnxq.io import progress
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime, Session
from onnxq.runtime.support import computes_in
from onnxq.targets.foreign import lowered_for
from onnxq.tasks.config import TaskConfig
from onnxq.tasks.metrics import flattened
from onnxq.tasks.probe import Outputs


def outputs_of(stream: Stream, batch: Batch) -> Outputs:
    """Run a batch, and leave out the rows that only fill it."""
    return {name: batch.real_rows(_unzipped(x)) for name, x in stream.run(batch).items()}


def _unzipped(output: Any) -> Any:
    """A ZipMap gives each row's scores as a dict by class."""
    is_zipped = isinstance(output, list) and output and isinstance(output[0], dict)
    return np.array([flattened(row) for row in output], np.float32) if is_zipped else output


def sessions_for(
    model: ir.Model, label: str, runtime: Runtime, *, is_timed: bool = False
) -> Iterator[Session]:
    """Yield the sessions that a model is scored in. The first is the one that a user would open.

    The CPU runs most float16 nodes in float32 without rounding between them, which hides the
    overflow that a GPU would show. Such a model is also run as written.
    """
    yield runtime.open(lowered_for(runtime.provider, model, label), label, is_timed=is_timed)
    if computes_in(model, ir.DataType.FLOAT16):
        yield runtime.open_as_written(model, label)


def worst_of(scores: Iterable[Score]) -> Score:
    return min(
        scores, key=lambda score: (not score.non_finite, score.verdict != "broken", score.least_db)
    )


class Scorer:
    """Stores the original's answers, so that it need not stay loaded beside its rival."""

    def __init__(
        self,
        original: LoadedModel,
        batches: Spool[Batch],
        runtime: Runtime,
        config: TaskConfig,
        *,
        is_synthetic: bool = False,
        uses_labels: bool = False,
    ) -> None:
        self.original, self.runtime, self._uses_labels = original, runtime, uses_labels
        self._answer(batches)
        first = first_answers(zip(batches, self.answers, strict=True))
        self.rubric = Rubric.of(original.model, first, config, is_synthetic)

    def on(self, batches: Spool[Batch]) -> Self:
        """Return a scorer against the same original and task, on other samples."""
        other = copy(self)
        other._answer(batches)
        return other

    def open(self, model: ir.Model, label: str) -> Session:
        return next(sessions_for(model, label, self.runtime))

    def score(self, model: ir.Model, label: str) -> Score:
        return worst_of(map(self.score_in, sessions_for(model, label, self.runtime)))

    def score_in(self, session: Session) -> Score:
        runs = progress.track(self.batches, "Checking the outputs", len(self.batches))
        stream = Stream(session)
        return self._score_of(outputs_of(stream, batch) for batch in runs)

    def baseline(self) -> Score:
        """Return the original's own score, which has its metrics."""
        return self._score_of(self.answers)

    def _answer(self, batches: Spool[Batch]) -> None:
        stream = Stream(self.open(self.original.model, self.original.label))
        runs = progress.track(batches, "Running the original", len(batches))
        self.batches, self.answers = batches, Spool(outputs_of(stream, batch) for batch in runs)

    def _score_of(self, outputs: Iterable[Outputs]) -> Score:
        meter = ScoreMeter(self.rubric, "the model", uses_labels=self._uses_labels)
        for batch, expected, actual in zip(self.batches, self.answers, outputs, strict=True):
            meter.add(batch, expected, actual)
        return meter.result()
