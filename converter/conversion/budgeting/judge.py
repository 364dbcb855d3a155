"""Scoring models against the original on one fold of the samples."""

import math
from collections.abc import Iterator
from numbers import Real

import onnx_ir as ir

from onnxq.analysis.scoring import OutputErrors
from onnxq.conversion.budgeting.budget import Budget, Run, Score
from onnxq.conversion.verification.verify import LABEL, Verifier
from onnxq.passes.core.errors import OnnxqError
from onnxq.tasks.classification import AccuracyMeter
from onnxq.tasks.metrics import class_scores

_NO_CLASSIFIER = "needs a classifier, with one float output of [rows, classes]"


class Judge:
    """Refuses at once a budget that the model or the data cannot be held to."""

    def __init__(self, verifier: Verifier, budget: Budget) -> None:
        self.verifier, self.budget = verifier, budget
        self._baseline = self._measure(verifier.original, verifier.label)
        if self._baseline is not None and not math.isfinite(self._baseline):
            raise OnnxqError(f"metric gave {self._baseline} for the original, not a finite number.")
        if budget.min_agreement is not None:
            _, outputs, _ = next(self._runs(verifier.original, verifier.label))
            if class_scores(list(outputs.values())) is None:
                raise OnnxqError(f"--min-agreement {_NO_CLASSIFIER}. Use --min-sqnr instead.")

    def score(self, model: ir.Model) -> tuple[Score, OutputErrors]:
        errors, reached = self.verifier.check_outputs(model), self._measure(model, LABEL)
        if errors.unchecked:
            raise OnnxqError(
                f"The original's output {errors.unchecked[0]} is NaN or infinite throughout, so "
                f"{self.budget.flags} cannot be checked. Pass --data that the model is made for."
            )
        drop = None if reached is None or self._baseline is None else self._baseline - reached
        return Score(errors.worst.rank, errors.agreement, drop, not errors.non_finite), errors

    def _measure(self, model: ir.Model, label: str) -> float | None:
        if self.budget.max_drop is None:
            return None
        figure = (self.budget.metric or _top1)(self._runs(model, label))
        if not isinstance(figure, Real):
            raise OnnxqError(f"metric returns one number, higher for better, not {figure!r:.60}.")
        return float(figure)

    def _runs(self, model: ir.Model, label: str) -> Iterator[Run]:
        session = self.verifier.runtime.open(model, label)
        for batch in self.verifier.reference.batches:
            inputs = dict(zip(batch.feed, map(batch.real_rows, batch.feed.values()), strict=True))
            outputs = map(batch.real_rows, session.run(batch.feed))
            yield inputs, dict(zip(session.output_names, outputs, strict=True)), batch.labels


def _top1(runs: Iterator[Run]) -> float:
    meter = AccuracyMeter("the model")
    for _, outputs, labels in runs:
        if labels is None:
            raise OnnxqError(
                "--max-drop needs labels, and the data has none. Pass a file,label table, class "
                "folders or an array named label, or use --min-agreement, which needs none."
            )
        if (scores := class_scores(list(outputs.values()))) is None:
            raise OnnxqError(f"--max-drop {_NO_CLASSIFIER}. Use --min-sqnr, or a metric in Python.")
        meter.add(scores, labels)
    return meter.top1() or 0.0
