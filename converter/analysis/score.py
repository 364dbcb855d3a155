"""A model's score against the original, accumulated batch by batch."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxq.analysis.figures import UNKNOWN_TEXT, Figures
from onnxq.analysis.rubric import Rubric
from onnxq.data.batches import Batch
from onnxq.data.stacks import require_readable
from onnxq.tasks.detection import Detection
from onnxq.tasks.language_model import LanguageModel
from onnxq.tasks.metrics import WORST_DB, Error
from onnxq.tasks.outputs import OutputMeter
from onnxq.tasks.probe import Outputs, Run
from onnxq.tasks.signal import Signal
from onnxq.tasks.verdict import VERDICTS, Estimate, Tallies, Verdict, verdict_of, worst_verdict

_Place = tuple[Batch, int, int]
_SHOWN_CHANGES = 6
# An output that the task does not read has a lower bar, but under this nothing of it is left.
_LOST_DB = 3.0
# A model that could not read most of a text has not been tried on it.
_MOST_UNKNOWN = 0.5


@dataclass(frozen=True)
class Change:
    """A row that the two models answer differently, with both answers in brief."""

    amount: float
    batch: Batch
    number: int
    """The batch's place among those that were scored."""
    row: int
    expected: Any
    actual: Any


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
    changes: list[Change]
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
    def least_db(self) -> float:
        """The least SQNR of the outputs that both models have, indices included."""
        return min((error.rank for error in self.outputs.values()), default=math.inf)

    def cautions(self) -> list[str]:
        cautions = [
            f"The original's output {name} is NaN or infinite throughout, so its figures mean "
            "nothing. Pass --data with inputs that the model is made for."
            for name in self.unchecked
        ]
        if self.unknown > _MOST_UNKNOWN:
            cautions.append(
                f"The tokenizer turns {self.unknown:.0%} of the text into its unknown token, so "
                "the figures mean little. Pass text that the model knows, or its own --tokenizer."
            )
        return cautions


class ScoreMeter:
    def __init__(self, rubric: Rubric, label: str, *, uses_labels: bool = False) -> None:
        self._rubric, self._task = rubric, rubric.task
        self._labels = self._task.label_meter(label) if uses_labels else None
        self._outputs: dict[str, OutputMeter] = {}
        self._noises_so_far: list[dict[str, float]] = []
        self._tallies, self._changes = Tallies(), list[Change]()
        self._waiting: list[tuple[_Place, Any, Any]] = []
        self.samples = self._batches = self._rows = 0
        self._is_misshapen, self._unknown = False, 0.0

    def add(self, batch: Batch, expected: Outputs, actual: Outputs) -> None:
        """Outputs are paired by name, or in order if no name is shared."""
        if actual.keys().isdisjoint(expected) and len(actual) == len(expected):
            actual = dict(zip(expected, actual.values(), strict=True))
        run = self._rubric.run(batch, expected)
        for name in (name for name in self._rubric.kinds if name in expected and name in actual):
            meter = self._outputs.setdefault(name, OutputMeter(self._rubric.kinds[name]))
            meter.add(expected[name], actual[name], run.tokens)
        meters = self._outputs.items()
        self._noises_so_far.append({n: x.errors.result().mse * x.errors.count for n, x in meters})
        if not (isinstance(self._task, Signal) or run.is_empty):
            with np.errstate(all="ignore"):
                self._add_answers(run, Run(batch, actual, run.tokens))
        # A complete feed is one sample, but may hold many rows.
        tables = (x for x in map(batch.real_rows, batch.feed.values()) if getattr(x, "ndim", 0) > 1)
        self._rows += max(batch.count, min(map(len, tables), default=0))
        self._batches += 1
        self.samples += batch.count
        self._unknown += batch.unknown

    def result(self) -> Score:
        self._tally_waiting(len(self._waiting))
        kinds, meters = self._rubric.kinds, self._outputs
        errors = {name: meter.errors.result() for name, meter in meters.items()}
        # A few changed indices say little where the scores behind them can be measured.
        telling = [name for name in kinds if not kinds[name].is_index] or list(kinds)
        ranks = {name: errors[name].rank if name in errors else WORST_DB for name in telling}
        centered = {
            name: _rank(meters[name].centered_sqnr_db()) if name in meters else WORST_DB
            for name in kinds
        }
        non_finite = [name for name, meter in meters.items() if meter.errors.non_finite]
        unchecked = [n for n, x in meters.items() if x.errors.skipped and not x.errors.count]
        is_exact = all(error.sqnr_db is None for error in errors.values()) and not unchecked
        figures = self._figures(centered, is_exact and len(errors) == len(kinds))
        if (unknown := self._unknown / max(self.samples, 1)) > _MOST_UNKNOWN:
            figures["finding"] += f", but {unknown:.0%} {UNKNOWN_TEXT}"
        is_blind = unchecked or unknown > _MOST_UNKNOWN
        if non_finite:
            figures |= {"verdict": "broken", "finding": f"{non_finite[0]} holds NaN or infinity"}
        elif self._rubric.is_synthetic or (is_blind and figures["verdict"] == "good"):
            figures["verdict"] = "unknown"
        noise = self._task.noise(self._tallies.totals) if self._tallies.rows else None
        assumptions = self._task.assumption, self._labels.assumption() if self._labels else ""
        return Score(
            **figures,
            task=self._task.name,
            assumption="; ".join(filter(None, assumptions)),
            sqnr_db=_figure(min(ranks.values())),
            centered_sqnr_db=_figure(min(map(centered.__getitem__, telling))),
            outputs=errors,
            samples=self.samples,
            metrics=self._labels.result() if self._labels else {},
            label_problem=(self._labels.doubt() or None) if self._labels else None,
            may_be_weak=bool(self._labels and self._labels.may_be_weak()),
            noise=sum(10 ** (-centered[name] / 10) for name in telling) if noise is None else noise,
            sample_noises=self._sample_noises(errors),
            changes=self._changes,
            missing=[name for name in kinds if name not in errors],
            non_finite=non_finite,
            unchecked=unchecked,
            unknown=unknown,
        )

    def _sample_noises(self, errors: dict[str, Error]) -> list[float]:
        noises = np.zeros(self._batches)
        for name, error in errors.items():
            own = np.diff([0, *(totals.get(name, 0) for totals in self._noises_so_far)])
            shares = own / own.sum() if 0 < own.sum() < math.inf else 1 / self._batches
            noises += shares * 10 ** (-error.rank / 10)
        return [*map(float, noises)]

    def _figures(self, centered: dict[str, float], is_exact: bool) -> dict[str, Any]:
        task, tallies = self._task, self._tallies
        signals = {name: self._as_signal(name, decibels) for name, decibels in centered.items()}
        if isinstance(task, Signal) or not tallies.rows:
            name = min(centered, key=lambda x: (VERDICTS.index(signals[x]), centered[x]))
            words = "no error" if is_exact else self._in_words(name, centered[name])
            return {"verdict": signals[name], "finding": words, "quality": _figure(centered[name])}
        totals, count = tallies.totals, task.count(tallies.totals)
        agreement, quality = (tallies.estimate(x, count) for x in (task.agreement, task.quality))
        if is_exact and agreement:
            quality = Estimate(100, 100, 100)
        verdict = verdict_of(quality, min(tallies.rows, self._rows), task.good, task.broken)
        words = f"there are no {task.units} to compare"
        if self._is_misshapen and isinstance(task, LanguageModel):
            return {"verdict": "broken", "finding": "the logits have another shape", "quality": 0}
        if agreement and quality:
            reach = f"({math.floor(agreement.low)} to {math.ceil(agreement.high)})"
            words = f"{task.in_words(_percent(agreement.value), totals)} {reach}"
            words += task.remark(agreement.value, quality.value)
        if verdict != "unknown":
            verdict = worst_verdict(verdict, task.ceiling(totals))
        unread = (
            n for n in signals if signals[n] == "broken" and (task.is_guess or n not in task.reads)
        )
        if verdict != "broken" and (name := min(unread, key=centered.__getitem__, default="")):
            # A detector's other outputs follow its boxes' order, or describe the background.
            is_lost = centered[name] < _LOST_DB and not isinstance(task, Detection)
            verdict = worst_verdict(verdict, "broken" if is_lost else "degraded")
            words += f", but {name} has {self._in_words(name, centered[name])}"
        return {
            "verdict": verdict,
            "finding": words,
            "quality": quality and quality.value,
            "agreement": agreement and agreement.value,
            "agreement_interval": agreement and [agreement.low, agreement.high],
            **task.own_figures(totals),
        }

    def _as_signal(self, output: str, decibels: float) -> Verdict:
        kind, limits = self._rubric.kinds[output], (Signal.good, Signal.broken)
        if kind.is_index or kind.is_speech:
            limits = Signal.index_limits if kind.is_index else Signal.speech_limits
        return verdict_of(Estimate(decibels, decibels, decibels), self._rows, *limits)

    def _in_words(self, output: str, decibels: float) -> str:
        if decibels == math.inf:
            return "no error"
        if self._rubric.kinds[output].is_index:
            return f"{_percent(100 * max(1 - 10 ** (-decibels / 10), 0))} of its values unchanged"
        return f"a centered SQNR of {decibels:.1f} dB"

    def _add_answers(self, original: Run, run: Run) -> None:
        task, labels = self._task, run.batch.labels
        expected = task.decode(original)
        actual: Sequence[Any] = []
        if all(self._is_like(original.outputs[name], run.outputs.get(name)) for name in task.reads):
            actual = expected if run.outputs is original.outputs else task.decode(run)
        if not expected:
            return
        if len(actual) != len(expected):  # Outputs of another form keep nothing.
            self._tallies.add(task.tally(expected, expected) * [[0], [1]])
            self._is_misshapen = True
            return
        if self._labels and not (labels is None and task.needs_labels):
            require_readable(labels if task.needs_labels else None)
            self._labels.add(expected, actual, np.asarray(labels))
        places = [(run.batch, self._batches, row) for row in range(len(expected))]
        if task.block == 1:
            self._tally(places, expected, actual)
        else:
            self._waiting += zip(places, expected, actual, strict=True)
        # A block's worth stays back, so that the last is not a short one.
        while len(self._waiting) >= 2 * task.block:
            self._tally_waiting(task.block)

    def _is_like(self, expected: Any, actual: Any) -> bool:
        if self._task.has_fixed_shapes:
            return actual is not None and np.shape(actual) == np.shape(expected)
        return actual is not None

    def _tally_waiting(self, count: int) -> None:
        if rows := self._waiting[:count]:
            self._tally(*zip(*rows, strict=True))
            del self._waiting[:count]

    def _tally(
        self, places: Sequence[_Place], expected: Sequence[Any], actual: Sequence[Any]
    ) -> None:
        with np.errstate(all="ignore"):
            tallies = self._task.tally(expected, actual)
        self._tallies.add(tallies)
        losses = (tallies[:, 1] - tallies[:, 0]).sum(1).round(9)
        worst = (
            int(x) for x in np.argsort(-losses, kind="stable")[:_SHOWN_CHANGES] if losses[x] > 0
        )
        brief = self._task.brief
        found = (Change(losses[x], *places[x], brief(expected[x]), brief(actual[x])) for x in worst)
        self._changes = heapq.nlargest(_SHOWN_CHANGES, [*self._changes, *found], lambda x: x.amount)


def _rank(decibels: float | None) -> float:
    return math.inf if decibels is None else decibels


def _figure(rank: float) -> float | None:
    return None if rank == math.inf else rank


def _percent(share: float) -> str:
    """Only all is 100%."""
    return f"{math.floor(share * 10) / 10:g}%" if share > 99 else f"{share:.0f}%"
