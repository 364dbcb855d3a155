"""Extractive question answering: a span of the text, from scores for its first and last token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.classification import Classification
from onnxq.tasks.probe import Probe, Run, is_named_like
from onnxq.tasks.task import LabelMeter, Task

# In tokens, as in BERT's own scoring of SQuAD.
_LONGEST_ANSWER = 30
# The variance of the sum of two scores with a correlation of 0.5, against that with none.
_TOGETHER = 1.5


@dataclass(frozen=True)
class Span:
    first: int
    last: int
    starts: Array
    ends: Array
    """The probability that each token begins the answer, and that it ends it."""

    def probability_of(self, span: "Span") -> float:
        return float(self.starts[span.first] * self.ends[span.last])


class QuestionAnswering(Task):
    name = "question-answering"
    needs = "two float outputs of [rows, tokens], or one of [rows, tokens, 2]"
    measure = Classification.measure
    good, broken = Classification.good, Classification.broken
    steady = slice(2, None)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        by_token = {
            name: x
            for name, x in probe.steady(slice(2, None)).items()
            if all(run.outputs[name].shape[:2] == run.token_shape for run in probe.runs)
        }
        ends = [name for name, x in by_token.items() if x.shape[2:] in ((), (1,))]
        if len(ends) == 2:
            ends.sort(key=lambda name: is_named_like(name, "end") - is_named_like(name, "start"))
            task = cls(*ends, assumption=f"{ends[0]} begins the answer, and {ends[1]} ends it")
            task.is_guess = not (is_named or is_named_like(ends[0], "start"))
            return task
        both = [name for name, x in by_token.items() if x.shape[2:] == (2,)]
        for name in both:
            # Most tokens neither begin nor end the answer, where a tagger's two classes compete.
            rows = np.nan_to_num(probe.rows(name))
            if is_named or rows.sum(1).var() > _TOGETHER * rows.var(0).sum():
                task = cls(name, assumption=f"{name} begins and ends the answer")
                task.is_guess = not is_named
                return task
        return None

    def suits(self, run: Run, first: Run) -> bool:
        is_by_token = all(run.outputs[name].shape[:2] == run.token_shape for name in self.reads)
        return is_by_token and super().suits(run, first)

    def decode(self, run: Run) -> list[Span]:
        logits = np.dstack([run.outputs[name] for name in self.reads]).astype(np.float64)
        logits = np.where(run.real_in(logits)[..., None], np.nan_to_num(logits), -1e30)
        weights = np.exp(logits - logits.max(1, keepdims=True))
        return [_best_span(*row.T) for row in weights / weights.sum(1, keepdims=True)]

    def tally_one(self, expected: Span, actual: Span) -> list[list[float]]:
        """The columns: the same span, and the original's probability of the new one."""
        is_same = (expected.first, expected.last) == (actual.first, actual.last)
        kept, own = expected.probability_of(actual), expected.probability_of(expected)
        return [[is_same, kept], [1, own]]

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} questions keep the original's answer"

    def label_meter(self, model_label: str) -> LabelMeter:
        return _ExactSpans()


class _ExactSpans(LabelMeter):
    """A label is the places of the answer's first and last token."""

    def __init__(self) -> None:
        self._hits: list[bool] = []

    def add(self, expected: Sequence[Span], actual: Sequence[Span], labels: Array) -> None:
        if labels.dtype.kind in "iuf" and labels.size == 2 * len(actual):
            self._hits += (
                (labels.reshape(-1, 2) == [(x.first, x.last) for x in actual]).all(1).tolist()
            )

    def result(self) -> dict[str, float]:
        return {"top1": 100 * float(np.mean(self._hits))} if self._hits else {}


def _best_span(starts: Array, ends: Array) -> Span:
    following = np.pad(ends, (0, _LONGEST_ANSWER - 1))
    spans = starts[:, None] * np.lib.stride_tricks.sliding_window_view(following, _LONGEST_ANSWER)
    first, length = divmod(int(spans.argmax()), _LONGEST_ANSWER)
    return Span(first, first + length, starts, ends)
