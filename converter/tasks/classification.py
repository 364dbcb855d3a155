"""Classifiers: one class for each sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.accuracy import AccuracyMeter, class_scores
from onnxq.tasks.embedding import looks_like_embedding
from onnxq.tasks.probe import Probe, Run, is_array, is_named_like
from onnxq.tasks.task import LabelMeter, Task, balanced, shares

SCORE_NAMES = "logit|prob|score|class|label"
SCORE_OPS = ("Softmax", "LogSoftmax", "Sigmoid")
# The probability mass, about one for each sample, at which a class counts half.
_HALF_MASS = 4.0
_LEAST_TOP1 = 0.25


@dataclass(frozen=True)
class Classes:
    """The classes of one row: of the sample, or of each token."""

    best: Array
    """-1 where the scores hold NaN."""
    confidence: Array
    scores: Array | None = None
    """[places, classes] as the model gives them, unless it gives only its choice."""
    probabilities: Array | None = None
    real: Array | None = None
    """Flags the places that are not padding."""


class Classification(Task):
    name = "classification"
    needs = "an output of [rows, classes], or of class numbers"
    good, broken = 97.0, 80.0

    def __init__(self, probe: Probe, output: str, *others: str) -> None:
        super().__init__(output, *others, assumption=f"{output} has the classes")
        self._are_scores = is_array(probe.first.outputs[output], "f")
        self._are_logits = self._are_scores and not probe.is_unit(output)
        answers = (answer for run in probe.runs for answer in self.decode(run))
        counts = Counter(x for a in answers for x in a.best[_places(a)].tolist())
        self._commonest = next((x for x, n in counts.items() if 2 * n > counts.total()), None)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        outputs = probe.first.outputs
        picks = [name for name, x in outputs.items() if _holds_picks(x, name, probe, is_named)]
        if picks and any(node.op_type == "TopK" for node in probe.trail(picks[0])):
            return cls(probe, picks[0])
        fitting = [name for name, x in probe.floats.items() if class_scores([x]) is not None]
        fitting = [name for name in fitting if is_named or not probe.is_series(name)]
        for name in fitting:
            if is_named_like(name, SCORE_NAMES) or probe.last_step(name) in SCORE_OPS[:2]:
                return cls(probe, name) if is_named or len(probe.floats) <= 2 else None
        if fitting and (is_named or len(probe.floats) == 1):
            is_plain = not looks_like_embedding(probe, fitting[0])
            if is_named or is_plain or _hits_labels(probe, fitting[0]):
                return cls(probe, fitting[0])
        return cls(probe, picks[0]) if picks and (is_named or len(outputs) <= 2) else None

    def decode(self, run: Run) -> list[Classes]:
        output = run.outputs[self.reads[0]]
        if self._are_scores:
            scores = np.atleast_2d(output)
            return [self._classes(row.reshape(1, -1)) for row in scores]
        return [Classes(np.ravel(row)[:1], np.ones(1)) for row in np.atleast_1d(output)]

    def tally_one(self, expected: Classes, actual: Classes) -> Array:
        """The original's probabilities say what a changed answer costs: little, in a tie."""
        counted = _places(expected) & (expected.best >= 0)
        kept = same = (expected.best == actual.best)[counted].astype(np.float64)
        whole = np.ones_like(same)
        if expected.probabilities is not None:
            odds = expected.probabilities[counted]
            chance, places = odds.mean(1), np.arange(len(odds))
            whole = expected.confidence[counted] - chance
            picked = actual.best[counted]
            kept = np.where(picked < 0, 0, odds[places, picked] - chance)
        is_common = expected.best[counted] == self._commonest
        groups = np.stack([is_common, ~is_common])
        return np.array([[same.sum(), *groups @ kept], [same.size, *groups @ whole]])

    def quality(self, totals: Array) -> Array:
        return balanced(shares(totals)[..., 1:], totals[..., 1, 1:], _HALF_MASS)

    def label_meter(self, model_label: str) -> LabelMeter:
        return _Accuracy(model_label)

    def brief(self, answer: Classes) -> Classes:
        return Classes(answer.best[_places(answer)], answer.confidence[_places(answer)])

    def _classes(self, scores: Array, real: Array | None = None) -> Classes:
        odds = scores.astype(np.float32)
        if self._are_logits:
            with np.errstate(invalid="ignore"):
                odds = np.exp(odds - odds.max(1, keepdims=True))
            odds /= odds.sum(1, keepdims=True)
        best = np.where(np.isnan(odds).any(1), -1, scores.argmax(1))
        return Classes(best, odds.max(1), scores, odds, real)


class _Accuracy:
    def __init__(self, model_label: str) -> None:
        self._meter = AccuracyMeter(model_label)
        self._hits = self._picks = 0

    def add(self, expected: Sequence[Classes], actual: Sequence[Classes], labels: Array) -> None:
        if scores := [answer.scores for answer in actual if answer.scores is not None]:
            self._meter.add(np.concatenate(scores), labels)
        elif labels.size == len(actual):
            self._hits += int(np.sum(labels.ravel() == [answer.best[0] for answer in actual]))
            self._picks += len(actual)

    def result(self) -> dict[str, float]:
        top1 = 100 * self._hits / self._picks if self._picks else self._meter.top1()
        shares = {"top1": top1, "top5": self._meter.top5()}
        return {name: share for name, share in shares.items() if share is not None}


def _places(answer: Classes) -> Array:
    return np.ones(len(answer.best), bool) if answer.real is None else answer.real


def _holds_picks(output: object, name: str, probe: Probe, is_named: bool) -> bool:
    if not (isinstance(output, np.ndarray) and output.dtype.kind in "iu" and output.size):
        return False
    makers = {node.op_type for node in probe.trail(name)}
    if "TopK" in makers and output.ndim == 2:
        return "NonMaxSuppression" not in makers
    is_chosen = is_named or "ArgMax" in makers or is_named_like(name, SCORE_NAMES)
    return is_chosen and output.ndim <= 2 and output.size == len(np.atleast_1d(output))


def _hits_labels(probe: Probe, name: str) -> bool:
    """A classifier may have as many classes as an embedding has values. Labels then tell."""
    hits: list[bool] = []
    for run in probe.runs:
        scores, labels = class_scores([run.outputs[name]]), run.batch.labels
        if scores is not None and labels is not None and labels.size == len(scores):
            hits += (scores.argmax(1) == labels.ravel()).tolist()
    return bool(hits) and sum(hits) >= _LEAST_TOP1 * len(hits)
