"""Classifiers: one class for each sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.accuracy import AccuracyMeter, class_scores
from onnxq.tasks.embedding import looks_like_embedding
from onnxq.tasks.label_fit import Meetings, doubt_about_classes, may_be_weak
from onnxq.tasks.probe import Probe, Run, as_rows, is_named_like
from onnxq.tasks.task import LabelMeter, Task, balanced, shares

_SCORE_NAMES = "logit|prob|score|class|label"
_SCORE_OPS = ("Softmax", "LogSoftmax")
# The probability mass, about one for each sample, at which a class counts half.
_HALF_MASS = 4.0
_LEAST_TOP1 = 0.25
# In deviations from zero. Values that lie further out are a quantity, such as a temperature.
_FARTHEST_LOGITS = 20


@dataclass(frozen=True)
class Classes:
    """The classes of one row: of the sample, or of each real token."""

    best: Array
    confidence: Array


@dataclass(frozen=True)
class ClassTable(Sequence[Classes]):
    """The classes of a batch, by [row, place]. A table may have a million rows."""

    best: Array
    """-1 where the scores hold NaN."""
    real: Array
    """Flags the places that are not padding."""
    scores: Array | None = None
    """With the classes last, unless the model gives only its choice."""
    probabilities: Array | None = None

    def __len__(self) -> int:
        return len(self.best)

    def __getitem__(self, row: Any) -> Any:
        real = self.real[row]
        if self.probabilities is None:
            return Classes(self.best[row][real], np.ones(real.sum()))
        return Classes(self.best[row][real], self.probabilities[row][real].max(1))


class Classification(Task):
    name = "classification"
    needs = "an output of [rows, classes], or of class numbers"
    good, broken = 97.0, 80.0

    def __init__(self, probe: Probe, output: str, *, is_guess: bool = False) -> None:
        super().__init__(output, assumption=f"{output} has the classes")
        self.is_guess = is_guess
        self._are_scores = is_array(probe.first.outputs[output], "f")
        first = probe.first.outputs[output]
        self._is_binary = class_scores([first]) is None or first.shape == (probe.first.batch.count,)
        self._are_logits = self._are_scores and not probe.is_unit(output)
        picks = np.concatenate([x.best[x.real] for x in map(self.decode, probe.runs)])
        classes, counts = np.unique(picks, return_counts=True)
        self._commonest = classes[2 * counts > len(picks)]

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        outputs = probe.first.outputs
        picks = [name for name, x in outputs.items() if _holds_picks(x, name, probe, is_named)]
        if picks and any(node.op_type == "TopK" for node in probe.trail(picks[0])):
            return cls(probe, picks[0])
        fitting = [name for name, x in probe.floats.items() if class_scores([x]) is not None]
        if is_named and not fitting:  # One score decides between two classes.
            fitting = [n for n, x in probe.floats.items() if 0 < x.size == len(np.atleast_1d(x))]
        by_token = [name for name in fitting if probe.floats[name].shape == probe.first.token_shape]
        if len(by_token) > 1 and not is_named:
            return None  # The two ends of a span.
        fitting = [name for name in fitting if is_named or not probe.is_series(name)]
        if scores := next((name for name in fitting if holds_scores(probe, name)), None):
            # Many labels can each cross their threshold while the top one stays.
            has_many = probe.floats[scores].shape[-1:] != (1,)
            task = cls(probe, scores, is_guess=has_many and probe.last_step(scores) == "Sigmoid")
            return task if is_named or len(probe.floats) <= 2 else None
        if fitting and (is_named or len(probe.floats) == 1):
            if is_named or _hits_labels(probe, fitting[0]):
                return cls(probe, fitting[0])
            values = probe.values(fitting[0]).astype(np.float64)
            is_quantity = values.size and abs(values.mean()) > _FARTHEST_LOGITS * values.std()
            if not (is_quantity or looks_like_embedding(probe, fitting[0])):
                return cls(probe, fitting[0], is_guess=True)
        return cls(probe, picks[0]) if picks and (is_named or len(outputs) <= 2) else None

    def decode(self, run: Run) -> ClassTable:
        output = run.outputs[self.reads[0]]
        if not self._are_scores:
            best = as_rows(np.atleast_1d(output))[:, :1]
            return ClassTable(best, np.ones(best.shape, bool))
        if self._is_binary:
            x = output.reshape(-1, 1)
            output = np.hstack([-x / 2, x / 2] if self._are_logits else [1 - x, x])
        scores = as_rows(np.atleast_2d(output))[:, None]
        return self._table(scores, np.ones(scores.shape[:2], bool))

    def tally(self, expected: Sequence[Classes], actual: Sequence[Classes]) -> Array:
        """The original's probabilities say what a changed answer costs: little, in a tie."""
        assert isinstance(expected, ClassTable) and isinstance(actual, ClassTable)
        same = expected.best == actual.best
        pairs = worth = np.stack([same, np.ones_like(same)], 1)
        if (probs := expected.probabilities) is not None:
            picked = np.take_along_axis(probs, actual.best[..., None], 2)[..., 0]
            picked = np.where(actual.best < 0, 0, picked)
            worth = np.stack([picked, probs.max(2)], 1) - probs.mean(2)[:, None]
        counted = (expected.real & (expected.best >= 0))[:, None]
        is_common = np.isin(expected.best, self._commonest)[:, None]
        columns = ((counted, pairs), (counted & is_common, worth), (counted & ~is_common, worth))
        return np.stack([np.where(flags, x, 0).sum(2, np.float64) for flags, x in columns], 2)

    def quality(self, totals: Array) -> Array:
        return balanced(shares(totals)[..., 1:], totals[..., 1, 1:], _HALF_MASS)

    def label_meter(self, model_label: str) -> LabelMeter:
        return Accuracy(model_label)

    def remark(self, agreement: float, quality: float) -> str:
        if agreement < self.good <= quality:
            return ", and the others were close calls"
        return (
            ", but sure or rare ones are lost" if quality < min(agreement - 10, self.good) else ""
        )

    def _table(self, scores: Array, real: Array) -> ClassTable:
        probs = scores.astype(np.float32)
        if self._are_logits:
            with np.errstate(invalid="ignore"):
                probs = np.exp(probs - probs.max(2, keepdims=True))
            probs /= probs.sum(2, keepdims=True)
        best = np.where(np.isnan(probs).any(2), -1, scores.argmax(2))
        return ClassTable(best, real, scores, probs)


class Accuracy(LabelMeter):
    def __init__(self, model_label: str) -> None:
        self._meter = AccuracyMeter(model_label)
        self._meetings: Meetings = Counter()

    def add(self, expected: Sequence[Classes], actual: Sequence[Classes], labels: Array) -> None:
        assert isinstance(expected, ClassTable) and isinstance(actual, ClassTable)
        if actual.scores is not None:
            labels = self._meter.add(actual.scores[:, 0], labels)
        elif labels.size == len(actual) and labels.dtype.kind in "biuf":
            self._meter.add_choices(actual.best.ravel(), labels.ravel())
        else:
            return
        pairs = zip(labels.ravel().tolist(), expected.best.ravel().tolist(), strict=True)
        self._meetings.update(pairs)

    def doubt(self) -> str:
        return doubt_about_classes(self._meetings)

    def may_be_weak(self) -> bool:
        return may_be_weak(self._meetings)

    def result(self) -> dict[str, float]:
        rows = self._meter.rows
        return {metric: 100 * hits / rows for metric, hits in self._meter.hits.items() if rows}


def holds_scores(probe: Probe, name: str) -> bool:
    return is_named_like(name, _SCORE_NAMES) or probe.last_step(name) in _SCORE_OPS


def _holds_picks(output: object, name: str, probe: Probe, is_named: bool) -> bool:
    if not (is_array(output, "iu") and output.size):
        return False
    makers = {node.op_type for node in probe.trail(name)}
    if "TopK" in makers and output.ndim == 2:
        return "NonMaxSuppression" not in makers
    is_chosen = is_named or "ArgMax" in makers or is_named_like(name, _SCORE_NAMES)
    return is_chosen and output.ndim <= 2 and output.size == len(np.atleast_1d(output))


def _hits_labels(probe: Probe, name: str) -> bool:
    """A classifier may have as many classes as an embedding has values. Labels then tell."""
    hits: list[bool] = []
    for run in probe.runs:
        scores, labels = class_scores([run.outputs[name]]), run.batch.labels
        if scores is not None and labels is not None and labels.size in (len(scores), scores.size):
            rows = labels.reshape(len(scores), -1)
            wanted = rows.argmax(1) if rows.shape[1] > 1 else rows[:, 0]
            hits += (scores.argmax(1) == wanted).tolist()
    return bool(hits) and sum(hits) >= _LEAST_TOP1 * len(hits)
