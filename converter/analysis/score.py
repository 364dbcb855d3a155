"""A model's score against the original, accumulated batch by batch."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnxq.analysis.answers import AnswerMeter, Change
from onnxq.analysis.figures import Figures
from onnxq.analysis.heads import HeadScore, judge
from onnxq.analysis.rubric import Rubric
from onnxq.data.batches import Batch
from onnxq.passes.core.errors import some_of
from onnxq.tasks.metrics import WORST_DB, Error
from onnxq.tasks.outputs import OutputMeter
from onnxq.tasks.probe import Outputs, Run
from onnxq.tasks.signal import Signal
from onnxq.tasks.verdict import worst_verdict

# A model that could not read most of a text has not been tried on it.
_MOST_UNKNOWN = 0.5
_SYNTHETIC = "The samples are synthetic. Pass --data with real ones."


@dataclass(frozen=True)
class Score(Figures):
    outputs: dict[str, Error]
    samples: int
    metrics: dict[str, float]
    """Against the labels, if they were asked for. A budget goes by the first."""
    label_problem: str | None
    """Why the labels do not fit the original, so that `metrics` cannot show what was lost."""
    may_be_weak: bool
    """Whether right labels and a weak classifier could be the cause of that."""
    noise: float
    """Rises with the harm done, even where too few answers change to show it."""
    sample_noises: list[float]
    """Each batch's share of the outputs' noise over their signal."""
    head_scores: list[HeadScore]
    missing: list[str]
    """Outputs of the original that the model lacks."""
    non_finite: list[str]
    """Outputs that hold NaN or infinity where the original's are finite."""
    unchecked: list[str]
    """Outputs of which the original gave no finite value."""
    quality: float | None
    """What the verdict goes by: a percentage, or dB for `signal`."""
    unknown: float
    """The share of the samples' text that became the tokenizer's unknown token."""

    @property
    def changes(self) -> list[Change]:
        """Those of the main head."""
        return self.head_scores[0].changes

    @property
    def is_settled(self) -> bool:
        """Whether more samples would hardly change the verdict."""
        worst = worst_verdict(*(head.verdict for head in self.head_scores))
        deciding = [head.is_settled for head in self.head_scores if head.verdict == worst]
        return self.verdict != worst or (all(deciding) if worst == "good" else any(deciding))

    @property
    def excess(self) -> float:
        return max(head.excess for head in self.head_scores)

    def undecided(self, cause: str, doubt: str) -> "Score":
        """Return it without a `good` that the samples cannot give. `doubt` says what would."""
        if self.verdict != "good":
            return self
        return replace(self, verdict="unknown", finding=f"{self.finding}, but {cause}", doubt=doubt)

    def as_deployed(self) -> "Score":
        """Return it without a `good` for a file that its own runtime could not run."""
        return self.undecided("only ONNX Runtime ran it", self.failure) if self.failure else self

    @property
    def least_db(self) -> float:
        """The least SQNR of the outputs that both models have, indices included."""
        return min((error.rank for error in self.outputs.values()), default=math.inf)

    def cautions(self) -> list[str]:
        cautions = [
            f"The original's output {name} is NaN or infinite throughout, so its figures mean "
            "nothing. Pass --data with inputs that the model is made for."
            for name in self.unchecked
        ]
        if self.failure:
            cautions.append(f"{self.failure} So the figures are ONNX Runtime's.")
        if self.unknown > _MOST_UNKNOWN:
            cautions.append(
                f"The tokenizer turns {self.unknown:.0%} of the text into its unknown token, so "
                "the figures mean little. Pass text that the model knows, or its own --tokenizer."
            )
        return cautions


class ScoreMeter:
    def __init__(self, rubric: Rubric, label: str, *, uses_labels: bool = False) -> None:
        self._rubric = rubric
        self._labels = rubric.task.label_meter(label) if uses_labels else None
        self._answers = [
            AnswerMeter(task, self._labels if task is rubric.task else None)
            for task in rubric.heads
        ]
        self._outputs: dict[str, OutputMeter] = {}
        self.samples = self._batches = self._rows = 0
        self._unknown = 0.0

    def add(self, batch: Batch, expected: Outputs, actual: Outputs) -> None:
        """Outputs are paired by name, or in order if no name is shared."""
        if actual.keys().isdisjoint(expected) and len(actual) == len(expected):
            actual = dict(zip(expected, actual.values(), strict=True))
        run = self._rubric.run(batch, expected)
        for name in (name for name in self._rubric.kinds if name in expected and name in actual):
            meter = self._outputs.setdefault(name, OutputMeter(self._rubric.kinds[name]))
            meter.add(expected[name], actual[name], run.tokens)
        for answers in self._answers:
            if not (isinstance(answers.task, Signal) or run.is_empty):
                with np.errstate(all="ignore"):
                    answers.add(self._batches, run, Run(batch, actual, run.tokens))
        # A complete feed is one sample, but may hold many rows.
        tables = (x for x in map(batch.real_rows, batch.feed.values()) if getattr(x, "ndim", 0) > 1)
        self._rows += max(batch.count, min(map(len, tables), default=0))
        self._batches += 1
        self.samples += batch.count
        self._unknown += batch.unknown

    def result(self) -> Score:
        caches, meters = self._rubric.task.caches, self._outputs
        kinds = {name: kind for name, kind in self._rubric.kinds.items() if name not in caches}
        errors = {name: meters[name].errors.result() for name in kinds if name in meters}
        # A few changed indices say little where the scores behind them can be measured.
        telling = [name for name in kinds if not kinds[name].is_index] or list(kinds)
        ranks = (errors[name].rank if name in errors else WORST_DB for name in telling)
        centered = (meters[x].centered_sqnr_db() if x in meters else WORST_DB for x in telling)
        with np.errstate(all="ignore"):
            heads = [judge(answers.finished(), meters, self._rows) for answers in self._answers]
        heads = [x for x in heads if x.verdict == "degraded" or not x.task.is_alternative]
        main, labels = heads[0], self._labels
        # One limit on the agreement holds for all heads that count it alike.
        alike = (x.agreement for x in heads if x.task.name == main.task.name and x.agreement)
        agreement = min(alike, key=lambda x: x.value, default=None)
        if self._rubric.is_synthetic:
            heads = [replace(head, verdict="unknown", doubt=_SYNTHETIC) for head in heads]
        worst = min(heads, key=lambda head: head.rank)
        score = Score(
            task=main.task.name,
            verdict=worst.verdict,
            finding=f"in {some_of([*worst.task.reads])}, " * (len(heads) > 1) + worst.finding,
            criterion=worst.criterion,
            doubt=worst.doubt if worst.verdict == "unknown" else "",
            heads=[head.to_dict() for head in heads],
            assumption="; ".join(
                filter(None, (main.task.assumption, labels.assumption() if labels else ""))
            ),
            agreement=agreement.value if agreement else None,
            agreement_interval=[agreement.low, agreement.high] if agreement else None,
            sqnr_db=_figure(min(ranks)),
            centered_sqnr_db=_figure(min(centered)),
            outputs=errors,
            samples=self.samples,
            metrics=labels.result() if labels else {},
            label_problem=(labels.doubt() or None) if labels else None,
            may_be_weak=bool(labels and labels.may_be_weak()),
            noise=sum(x.noise for x in heads if not {*x.task.reads} <= kinds.keys() - telling),
            sample_noises=self._sample_noises(errors),
            head_scores=heads,
            missing=[name for name in kinds if name not in errors],
            non_finite=[name for name, meter in meters.items() if meter.errors.non_finite],
            unchecked=[
                n for n in errors if meters[n].errors.skipped and not meters[n].errors.count
            ],
            quality=worst.quality,
            unknown=self._unknown / max(self.samples, 1),
        )
        return self._doubted(replace(score, **main.figures))

    def _doubted(self, score: Score) -> Score:
        if score.non_finite:
            finding = f"{score.non_finite[0]} holds NaN or infinity"
            return replace(score, verdict="broken", finding=finding, criterion="", doubt="")
        if score.unknown > _MOST_UNKNOWN:
            cause = f"{score.unknown:.0%} of the text became unknown tokens"
            return score.undecided(cause, "Pass text that the model knows, or its own --tokenizer.")
        if score.unchecked:
            cause = f"the original's {score.unchecked[0]} is never finite"
            return score.undecided(cause, "Pass --data that the model is made for.")
        return score

    def _sample_noises(self, errors: dict[str, Error]) -> list[float]:
        noises = np.zeros(self._batches)
        for name, error in errors.items():
            own = self._outputs[name].noises
            is_shared = len(own) == self._batches and 0 < own.sum() < math.inf
            noises += (own / own.sum() if is_shared else 1 / self._batches) * 10 ** (
                -error.rank / 10
            )
        return [*map(float, noises)]


def _figure(rank: float) -> float | None:
    return None if rank == math.inf else rank
