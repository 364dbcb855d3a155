"""How much accuracy a conversion may lose, and what a model reaches on one fold of the samples."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from onnxq.analysis.figures import ROUNDING, Limits, largest_drop
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.verification.verify import LABEL
from onnxq.data.stacks import require_readable
from onnxq.passes.core.errors import OnnxqError
from onnxq.tasks.probe import Outputs

logger = logging.getLogger(__name__)

Metric = Callable[[Iterator[tuple[dict[str, Any], dict[str, Any], Any]]], float]
"""It gets the inputs, outputs and labels of each batch."""

_TELLING_SAMPLES = 16


@dataclass(frozen=True)
class Trial:
    score: Score
    drop: float | None


@dataclass(frozen=True)
class Budget:
    limits: Limits
    metric: Metric | None = None

    @property
    def counts_samples(self) -> bool:
        """Whether a sample gives one bit, right or wrong, so that many more are needed."""
        return self.limits.min_agreement is not None or self.limits.max_drop is not None

    @property
    def uses_labels(self) -> bool:
        return self.limits.max_drop is not None and self.metric is None

    def is_met_by(self, trial: Trial, margin: int = 0) -> bool:
        return not self.limits.tightened(margin).missed(trial.score, trial.drop)

    def describe(self, trial: Trial) -> str:
        """Return the figures that the budget is about."""
        score = trial.score
        figures = ["NaN or infinity"] if score.non_finite else []
        if self.limits.min_sqnr is not None:
            figures.append("no error" if score.sqnr_db is None else f"{score.sqnr_db:.1f} dB")
        if self.limits.min_agreement is not None:
            figures.append(f"{score.agreement or 0:.1f}% agreement")
        if trial.drop is not None:
            figures.append(f"a drop of {trial.drop:.3g}")
        if score.verdict == "broken" and not score.non_finite:
            figures.append(f"a broken model ({score.finding})")
        if score.failure:
            figures.append(f"a failure ({score.failure})")
        return " and ".join(figures)

    def cautions(self, samples: int) -> list[str]:
        """Warn of few confirming samples, or if one wrong answer is more than is allowed."""
        limits = self.limits
        allowed = [100 - (limits.min_agreement or 0), None if self.metric else limits.max_drop]
        is_fine = all(points is None or points + ROUNDING >= 100 / samples for points in allowed)
        if is_fine and samples >= _TELLING_SAMPLES:
            return []
        return [
            f"The samples that confirmed {limits} are too few to be sure of it: {samples}. "
            "Check it on more with `onnxq eval`."
        ]


class Fold:
    """Making one refuses a budget that the model or these samples cannot be held to."""

    def __init__(self, scorer: Scorer, budget: Budget) -> None:
        self.scorer, self.budget = scorer, budget
        baseline = scorer.baseline()
        if baseline.unchecked:
            raise OnnxqError(
                f"The original's output {baseline.unchecked[0]} is NaN or infinite throughout, so "
                f"{budget.limits} cannot be checked. Pass --data that the model is made for."
            )
        if budget.limits.min_agreement is not None:
            scorer.rubric.require_agreement()
        if budget.uses_labels and not baseline.metrics:
            raise OnnxqError(
                "--max-drop needs labels, and a classifier, a detector or another task that can "
                f"score them. The task is {baseline.task}. Pass labelled data, or use "
                "--min-agreement or --min-sqnr, which need none."
            )
        self._doubts_labels = bool(baseline.label_problem)
        if self._doubts_labels and baseline.may_be_weak:
            logger.warning(
                "%s For --max-drop, each answer that changes on these samples counts as lost.",
                baseline.label_problem,
            )
        elif self._doubts_labels:
            raise OnnxqError(
                f"--max-drop cannot be checked on these labels. {baseline.label_problem} Or use "
                "--min-agreement, which needs none."
            )
        self._baseline = baseline.metrics
        if budget.metric:
            for batch in scorer.batches:
                require_readable(batch.labels)
            self._baseline = {"metric": (figure := self._own_metric(scorer.answers))}
            if not math.isfinite(figure):
                raise OnnxqError(f"metric gave {figure} for the original, not a finite number.")

    def trial(self, candidate: Candidate) -> Trial:
        score = candidate.score(self.scorer)
        if self._baseline and self._doubts_labels:  # No labels could make top-1 fall further.
            return Trial(score, 100 - (score.agreement or 0))
        reached = score.metrics
        if self.budget.metric:
            answers = self.scorer.answers_in(self.scorer.open(candidate.model, LABEL))
            reached = {"metric": self._own_metric(answers)}
        pairs = {key: (x, reached.get(key, 0.0)) for key, x in self._baseline.items()}
        return Trial(score, largest_drop(pairs))

    def _own_metric(self, answers: Iterable[Outputs]) -> float:
        assert self.budget.metric is not None
        figure = self.budget.metric(
            ({name: batch.real_rows(x) for name, x in batch.feed.items()}, outputs, batch.labels)
            for batch, outputs in zip(self.scorer.batches, answers, strict=True)
        )
        if not isinstance(figure, Real):
            raise OnnxqError(f"metric returns one number, higher for better, not {figure!r:.60}.")
        return float(figure)
