"""The verdict on one head: by its task's own measure, and by every value beside its answers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxq.analysis.answers import AnswerMeter, Change
from onnxq.passes.core.errors import some_of
from onnxq.tasks.metrics import WORST_DB
from onnxq.tasks.outputs import OutputMeter
from onnxq.tasks.signal import Signal
from onnxq.tasks.task import Task
from onnxq.tasks.verdict import (
    VERDICTS,
    Estimate,
    Flaw,
    Verdict,
    Z,
    is_settled,
    percent,
    verdict_of,
    worst_verdict,
)

# With so little noise, no further sample is likely to change an answer that matters.
_CLOSE_DB = 2 * Signal.good
# The answers of a guessed task may be all that counts, so its values condemn it only under this.
_NOTHING_LEFT_DB = 3.0
# Of what differs between the samples. A regression that loses more has lost as much of its metric.
_MOST_CHANGE_LOST = 0.05
_FEW = "The samples are too few to tell. Pass --data with more samples."


@dataclass(frozen=True)
class HeadScore:
    task: Task
    verdict: Verdict
    finding: str
    criterion: str
    quality: float | None
    """What the verdict goes by: a percentage, or dB for a signal."""
    is_settled: bool
    """Whether more samples would hardly change the verdict."""
    noise: float
    agreement: Estimate | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    doubt: str = _FEW

    @property
    def rank(self) -> tuple[int, float]:
        """A sort key that puts the worst first."""
        task, quality = self.task, math.inf if self.quality is None else self.quality
        return VERDICTS.index(self.verdict), (quality - task.good) / (task.good - task.broken or 1)

    @property
    def excess(self) -> float:
        """The loss as a multiple of what `good` allows. It grows about as the noise does."""
        if self.quality is None:
            return 0.0
        if isinstance(self.task, Signal):
            return _noise_of(self.quality - self.task.good)
        return (100 - self.quality) / (100 - self.task.good)

    def limited_by(self, flaw: Flaw) -> "HeadScore":
        """A flaw is named if it is the cause of the verdict. Too few samples prove none."""
        if worst_verdict(self.verdict, flaw.verdict) == self.verdict or (
            flaw.verdict == "unknown" and self.verdict != "good"
        ):
            return self
        finding = f"{self.finding}, but {flaw.words}"
        is_settled = flaw.verdict != "unknown"
        return replace(
            self,
            verdict=flaw.verdict,
            finding=finding,
            is_settled=is_settled,
            doubt=flaw.doubt or _FEW,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "outputs": [*self.task.reads],
            "task": self.task.name,
            "verdict": self.verdict,
            "finding": self.finding,
            "criterion": self.criterion,
            "assumption": self.task.assumption,
            "agreement": self.agreement and self.agreement.value,
        }


def judge(answers: AnswerMeter, outputs: Mapping[str, OutputMeter], rows: int) -> HeadScore:
    """`outputs` has those that both models give, and `rows` counts the samples."""
    task = answers.task
    if answers.is_misshapen:
        words = f"{some_of([*task.reads])} is missing, or has another shape than the original's"
        return HeadScore(task, "broken", words, "", 0, True, 1, Estimate(0, 0, 0))
    if not answers.tallies.rows:
        score = _as_signal(task, task.reads[0], outputs.get(task.reads[0]), rows)
    else:
        score = _by_answers(answers, outputs, rows)
    for flaw in _flaws(answers, outputs, rows):
        score = score.limited_by(flaw)
    unread = sum(_noise_of(meter.result()) for meter in answers.unread.values())
    return replace(score, noise=score.noise + unread)


def _by_answers(answers: AnswerMeter, outputs: Mapping[str, OutputMeter], rows: int) -> HeadScore:
    task, tallies, totals = answers.task, answers.tallies, answers.tallies.totals
    meters = [outputs[name] for name in task.reads if name in outputs]
    agreement, quality = (
        tallies.estimate(x, task.count(totals)) for x in (task.agreement, task.quality)
    )
    least_db = min((x.centered_sqnr_db() for x in meters if not x.kind.is_sound), default=-math.inf)
    if agreement and meters and all(x.errors.result().sqnr_db is None for x in meters):
        quality = Estimate(100, 100, 100)
    verdict = verdict_of(quality, min(tallies.rows, rows), task.good, task.broken)
    finding, criterion = f"there are no {task.units} to compare", ""
    if agreement and quality:
        finding = task.in_words(percent(agreement.value), totals)
        criterion = task.criterion(quality.value)
    if agreement and quality and task.has_agreement:
        finding += f" (95% interval: {math.floor(agreement.low)}% to {math.ceil(agreement.high)}%)"
        finding += task.remark(agreement.value, quality.value)
    is_close = (
        verdict == "good" and least_db >= _CLOSE_DB and not any(x.kind.is_index for x in meters)
    )
    is_sure = is_close or (quality and is_settled(quality, task.good, task.broken))
    is_sure = is_sure and (verdict != "good" or task.is_covered(totals))
    noise = task.noise(totals)
    # Generated words have no values of their own, but their logits do.
    behind = meters or [outputs[name] for name in task.companions if name in outputs]
    score = HeadScore(
        task,
        verdict,
        finding,
        criterion,
        quality.value if quality else None,
        is_settled=verdict != "unknown" and bool(is_sure),
        noise=sum(_noise_of(x.centered_sqnr_db()) for x in behind) if noise is None else noise,
        agreement=agreement if task.has_agreement else None,
        figures=task.own_figures(totals),
        changes=answers.changes,
    )
    for flaw in task.flaws(totals) if verdict != "unknown" else ():
        score = score.limited_by(flaw)
    return score


def _as_signal(task: Task, name: str, meter: OutputMeter | None, rows: int) -> HeadScore:
    if meter is None:
        return HeadScore(
            task, "broken", f"{name} is missing", "", WORST_DB, True, _noise_of(WORST_DB)
        )
    found, limits = meter.centered_sqnr_db(), _limits(meter)
    verdict = verdict_of(Estimate(found, found, found), rows, *limits)
    # The standard error of the mean noise, in dB.
    noises = meter.noises
    reach = Z * 10 / math.log(10) * math.sqrt(noises.var() * len(noises)) / (noises.sum() or 1)
    is_sure = verdict != "unknown" and not any(abs(found - limit) < reach for limit in limits)
    finding = f"the centered SQNR against the original is {found:.1f} dB"
    criterion = f"good takes {Signal.good:g} dB or more"
    if meter.kind.is_index:
        finding = f"{_unchanged(found)} of the values are unchanged"
        criterion = f"good takes {_unchanged(limits[0])} or more"
    finding = "there is no error" if found == math.inf else finding
    quality = None if found == math.inf else found
    score = HeadScore(task, verdict, finding, criterion, quality, is_sure, _noise_of(found))
    if meter.kind.has_free_length and not (meter.errors.count or meter.errors.skipped):
        doubt = f"Pass --data for which {name} holds something."
        return score.limited_by(Flaw("unknown", f"{name} is always empty", doubt))
    if (lost := meter.changes.lost_share()) > _MOST_CHANGE_LOST and not meter.is_negligible:
        words = f"{lost:.0%} of what changes from sample to sample is lost"
        return score.limited_by(Flaw("degraded", words))
    return score


def _flaws(answers: AnswerMeter, outputs: Mapping[str, OutputMeter], rows: int) -> Iterator[Flaw]:
    """Yield the losses of values that the answers do not show."""
    task, has_answers = answers.task, answers.tallies.rows > 0
    for name, unread in answers.unread.items():
        found = unread.result()
        verdict = verdict_of(Estimate(found, found, found), rows, Signal.good, Signal.broken)
        yield Flaw(
            verdict,
            f"{name} has a centered SQNR of {found:.1f} dB, where good takes {Signal.good:g}",
        )
        yield from _lost(name, "column", unread.lost(0))
    is_telling = not has_answers or task.is_telling(answers.tallies.totals)
    in_order = (x for x in task.companions if x not in outputs or not outputs[x].kind.is_unordered)
    for name in (*task.reads, *task.companions) if task.is_aligned else in_order:
        if name not in outputs:
            is_needed = name in task.companions and name not in task.caches
            yield from [Flaw("degraded", f"{name} is missing")] * is_needed
            continue
        meter, signal = outputs[name], _as_signal(task, name, outputs[name], rows)
        if task.is_guess and name in task.reads:
            is_left = signal.verdict == "broken" and meter.centered_sqnr_db() > _NOTHING_LEFT_DB
            words = f"the task is a guess, and {signal.finding} ({signal.criterion})"
            yield Flaw("degraded" if is_left else signal.verdict, words)
        # A class that is never given has no say here, however its tiny score changes.
        pooled = meter.centered.result(is_pooled=True)
        if pooled < _limits(meter)[1] and not meter.is_negligible:
            if meter.kind.is_index:
                yield Flaw("degraded", f"{name} keeps only {_unchanged(pooled)} of its values")
            else:
                yield Flaw("degraded", f"{name} has a centered SQNR of only {pooled:.1f} dB")
        for noun, places in meter.lost():
            yield from _lost(name, noun, places)
        if not is_telling and name in task.reads and signal.verdict != "good":
            doubt = "A constant would pass too. Pass --data with samples of other classes."
            yield Flaw("unknown", "the original gives one class throughout", doubt)


def _lost(name: str, noun: str, places: list[int]) -> Iterator[Flaw]:
    if places:
        listed = some_of([*map(str, places)])
        yield Flaw("degraded", f"{name} has lost its {noun}{'s' * (len(places) > 1)} {listed}")


def _limits(meter: OutputMeter) -> tuple[float, float]:
    return Signal.index_limits if meter.kind.is_index else (Signal.good, Signal.broken)


def _noise_of(decibels: float) -> float:
    return float(10 ** (-decibels / 10))


def _unchanged(decibels: float) -> str:
    return percent(100 * max(1 - _noise_of(decibels), 0))
