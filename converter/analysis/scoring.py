"""The one judge: how far a model's answers are from the original's.

Verification, budgets, `compare`, `eval`, `finetune` and the report all score a model here, so
that they cannot disagree.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from onnxq.analysis.figures import Figures
from onnxq.data.batches import Batch
from onnxq.io import progress
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime, Session
from onnxq.runtime.support import computes_in
from onnxq.targets.foreign import lowered_for
from onnxq.tasks.classification import AccuracyMeter
from onnxq.tasks.metrics import WORST_DB, AgreementMeter, Error, ErrorMeter, class_scores

Outputs = dict[str, Any]


@dataclass(frozen=True)
class Score(Figures):
    outputs: dict[str, Error]
    samples: int
    accuracy: AccuracyMeter
    """Against the labels, if they were asked for."""
    missing: list[str]
    """Outputs of the original that the model lacks."""
    non_finite: list[str]
    """Outputs that hold NaN or infinity where the original's are finite."""
    unchecked: list[str]
    """Outputs of which the original gave no finite value."""

    def cautions(self) -> list[str]:
        return [
            f"The original's output {name} is NaN or infinite throughout, so its figures mean "
            "nothing. Pass --data with inputs that the model is made for."
            for name in self.unchecked
        ]


class ScoreMeter:
    """Accumulates a score, batch by batch."""

    def __init__(self, label: str, *, uses_labels: bool = False) -> None:
        self._accuracy, self._uses_labels = AccuracyMeter(label), uses_labels
        self._agreement, self.samples = AgreementMeter(), 0
        self._errors: dict[str, ErrorMeter] = {}
        self._is_float: dict[str, bool] = {}

    def add(self, batch: Batch, expected: Outputs, actual: Outputs) -> None:
        """Outputs are paired by name, or in order if no name is shared."""
        if actual.keys().isdisjoint(expected) and len(actual) == len(expected):
            actual = dict(zip(expected, actual.values(), strict=True))
        for name, output in expected.items():
            self._is_float[name] = isinstance(output, np.ndarray) and output.dtype.kind == "f"
            if name in actual:
                self._errors.setdefault(name, ErrorMeter()).add(output, actual[name])
        own = list(actual.values())
        self._agreement.add(list(expected.values()), own)
        scores = class_scores(own)
        if self._uses_labels and batch.labels is not None and scores is not None:
            self._accuracy.add(scores, batch.labels)
        self.samples += batch.count

    def result(self) -> Score:
        errors = {name: meter.result() for name, meter in self._errors.items()}
        # The distance between class numbers or indices means little, so floats speak first.
        telling = [name for name, is_float in self._is_float.items() if is_float] or self._is_float
        worst = min(errors[name].rank if name in errors else WORST_DB for name in telling)
        return Score(
            sqnr_db=None if worst == np.inf else worst,
            agreement=self._agreement.percent(),
            outputs=errors,
            samples=self.samples,
            accuracy=self._accuracy,
            missing=[name for name in self._is_float if name not in errors],
            non_finite=[name for name, meter in self._errors.items() if meter.non_finite],
            unchecked=[name for name, m in self._errors.items() if m.skipped and not m.count],
        )


def outputs_of(session: Session, batch: Batch) -> Outputs:
    """Run a batch, and leave out the rows that only fill it."""
    outputs = map(batch.real_rows, session.run(batch.feed))
    return dict(zip(session.output_names, outputs, strict=True))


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
    return min(scores, key=lambda score: (not score.non_finite, score.rank))


class Scorer:
    """Stores the original's answers, so that it need not stay loaded beside its rival."""

    def __init__(
        self,
        original: LoadedModel,
        batches: Spool[Batch],
        runtime: Runtime,
        *,
        uses_labels: bool = False,
    ) -> None:
        self.original, self.batches, self.runtime = original, batches, runtime
        self._uses_labels = uses_labels
        session = self.open(original.model, original.label)
        runs = progress.track(batches, "Running the original", len(batches))
        self.answers = Spool(outputs_of(session, batch) for batch in runs)

    def on(self, batches: Spool[Batch]) -> Self:
        """Return a scorer against the same original, on other samples."""
        return type(self)(self.original, batches, self.runtime, uses_labels=self._uses_labels)

    def open(self, model: ir.Model, label: str) -> Session:
        return next(sessions_for(model, label, self.runtime))

    def score(self, model: ir.Model, label: str) -> Score:
        return worst_of(map(self.score_in, sessions_for(model, label, self.runtime)))

    def score_in(self, session: Session) -> Score:
        runs = progress.track(self.batches, "Checking the outputs", len(self.batches))
        return self._score_of(outputs_of(session, batch) for batch in runs)

    def baseline(self) -> Score:
        """Return the original's own score, which has its accuracy."""
        return self._score_of(self.answers)

    def _score_of(self, outputs: Iterable[Outputs]) -> Score:
        meter = ScoreMeter("the model", uses_labels=self._uses_labels)
        for batch, expected, actual in zip(self.batches, self.answers, outputs, strict=True):
            meter.add(batch, expected, actual)
        return meter.result()
