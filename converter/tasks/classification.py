"""Classifiers: one class for each sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.accuracy import AccuracyMeter, class_scores
from onnxq.tasks.embedding import looks_like_embedding
from onnxq.tasks.evidence import are_logits, compete, may_be_logits
from onnxq.tasks.label_fit import Meetings, doubt_about_classes, may_be_weak
from onnxq.tasks.probe import Probe, Run, as_rows, is_named_like, is_unit
from onnxq.tasks.task import LabelMeter, Task, balanced, shares
from onnxq.tasks.verdict import FEWEST_ROWS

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
    measure = "the agreement, where close calls count less,"
    good, broken = 97.0, 80.0
    steady = slice(0)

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
        fitting = [n for n, x in probe.steady(cls.steady).items() if class_scores([x]) is not None]
        if is_named and not fitting:  # One score decides between two classes.
            fitting = [n for n, x in probe.floats.items() if 0 < x.size == len(np.atleast_1d(x))]
        if is_named:
            fitting.sort(
                key=lambda name: (
                    not is_named_like(name, _SCORE_NAMES) and not _is_softmax(probe, name)
                )
            )
            return next((cls(probe, name) for name in (*fitting, *picks)), None)
        # The best few scores are no class each.
        fitting = [x for x in fitting if all(node.op_type != "TopK" for node in probe.trail(x))]
        steady = probe.steady()
        for name in (x for x in fitting if x in steady and not probe.is_series(x)):
            rows = probe.flat_rows(name)
            if hits_labels(probe, name) or holds_scores(probe, name, rows):
                return cls(probe, name)
            if is_named_as_scores(name, rows):
                return cls(probe, name, is_guess=True)
            # A top value that never changes proves nothing.
            has_choices = len(np.unique(rows.argmax(1))) > 1 or len(rows) < FEWEST_ROWS
            has_choices |= is_array(labels := probe.first.batch.labels, "iu") and labels.ndim == 1
            is_open = probe.last_step(name) != "Sigmoid" and not looks_like_embedding(probe, name)
            is_quantity = abs(rows.mean(dtype=np.float64)) > _FARTHEST_LOGITS * rows.std()
            if has_choices and is_open and not is_quantity:
                return cls(probe, name, is_guess=True)
        return cls(probe, picks[0]) if picks else None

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

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} {self.units} keep the original's class"

    def is_telling(self, totals: Array) -> bool:
        return not (self._commonest.size and totals[1, 2] == 0)

    def remark(self, agreement: float, quality: float) -> str:
        if quality < min(agreement - 10, self.good):
            return ", but sure or rare ones are lost"
        return super().remark(agreement, quality)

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
        return self._meter.result()


def holds_scores(probe: Probe, name: str, rows: Array, names: str = _SCORE_NAMES) -> bool:
    """Take the output as [rows, classes]. A name counts only where the values agree."""
    if _is_softmax(probe, name) or (is_unit(rows) and np.allclose(rows.sum(1), 1, atol=0.02)):
        return True
    if is_named_like(name, names):
        return are_logits(rows) or compete(rows)
    # A few dimensions of an embedding stand out too.
    return are_logits(rows) and not looks_like_embedding(probe, name)


def is_named_as_scores(name: str, rows: Array) -> bool:
    return is_named_like(name, _SCORE_NAMES) and may_be_logits(rows)


def _is_softmax(probe: Probe, name: str) -> bool:
    return probe.last_step(name) in _SCORE_OPS


def _holds_picks(output: object, name: str, probe: Probe, is_named: bool) -> bool:
    if not (is_array(output, "iu") and output.size):
        return False
    makers = {node.op_type for node in probe.trail(name)}
    if "TopK" in makers and output.ndim == 2:
        return "NonMaxSuppression" not in makers
    is_chosen = is_named or "ArgMax" in makers or is_named_like(name, _SCORE_NAMES)
    return is_chosen and output.ndim <= 2 and output.size == len(np.atleast_1d(output))


def hits_labels(probe: Probe, name: str) -> bool:
    """A classifier may have as many classes as an embedding has values. Labels then tell."""
    hits: list[bool] = []
    for run in probe.runs:
        scores, labels = class_scores([run.outputs[name]]), run.batch.labels
        if scores is not None and labels is not None and labels.size in (len(scores), scores.size):
            rows = labels.reshape(len(scores), -1)
            if rows.shape[1] > 1 and (np.count_nonzero(rows, axis=1) != 1).any():
                return False
            wanted = rows.argmax(1) if rows.shape[1] > 1 else rows[:, 0]
            hits += (scores.argmax(1) == wanted).tolist()
    return bool(hits) and sum(hits) >= _LEAST_TOP1 * len(hits)
