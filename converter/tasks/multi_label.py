"""Taggers that give each sample any number of tags, each by a score of its own."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from onnxq.passes.core.errors import some_of
from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.accuracy import AccuracyMeter, class_scores
from onnxq.tasks.classification import hits_labels
from onnxq.tasks.evidence import decided_share, may_be_tags, sigmoid
from onnxq.tasks.probe import Probe, Run, as_rows
from onnxq.tasks.task import LabelMeter, Task, balanced, shares
from onnxq.tasks.verdict import Flaw

# The share of a tagger's scores that are near 0 or 1, at the least.
_DECIDED = 0.5
# The summed certainty of a tag at which it counts half.
_HALF_MASS = 4.0
# A tag that the original gave so often, and of which so little is left, is not lost by chance.
_FEWEST_TO_LOSE, _LOST = 4.0, 0.25


class MultiLabel(Task):
    """An answer is the probability of each tag."""

    name = "multi-label"
    needs = "a float output of [rows, tags]"
    units = "tags"
    measure = "the agreement on the average tag, where close calls count less,"
    good, broken = 96.0, 65.0
    steady = slice(1, None)

    def __init__(self, probe: Probe, output: str) -> None:
        super().__init__(output, assumption=f"{output} has the tags, which are given from 0.5")
        self._are_logits = not probe.is_unit(output)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name in (name for name, x in probe.steady().items() if class_scores([x]) is not None):
            is_tagger = probe.last_step(name) == "Sigmoid" and not probe.is_series(name)
            is_tagger = is_tagger and decided_share(probe.values(name)) >= _DECIDED
            if is_named or _has_tags(probe, name) or (is_tagger and not hits_labels(probe, name)):
                return cls(probe, name)
        return None

    def decode(self, run: Run) -> list[Array]:
        scores = as_rows(np.atleast_2d(run.outputs[self.reads[0]])).astype(np.float32)
        return list(np.nan_to_num(sigmoid(scores) if self._are_logits else scores))

    def tally(self, expected: Sequence[Array], actual: Sequence[Array]) -> Array:
        """The columns: all tags, and then each by the original's certainty of it."""
        want, got = np.asarray(expected) >= 0.5, np.asarray(actual) >= 0.5
        tags = np.stack([2 * (want & got).sum(1), want.sum(1) + got.sum(1)], 1)
        certainty = np.abs(2 * np.asarray(expected) - 1)
        worth = np.stack([want & got, want | got], 1) * certainty[:, None]
        return np.concatenate([tags[..., None], worth], 2, dtype=np.float64)

    def quality(self, totals: Array) -> Array:
        return balanced(shares(totals)[..., 1:], totals[..., 1, 1:], _HALF_MASS)

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        lost = np.flatnonzero((totals[1, 1:] >= _FEWEST_TO_LOSE) & (shares(totals)[1:] < _LOST))
        if lost.size:
            yield Flaw(
                "degraded",
                f"it mostly errs on {some_of([*map(self.card.class_name, lost.tolist())])}",
            )

    def is_covered(self, totals: Array) -> bool:
        return bool((totals[1, 1:] >= _FEWEST_TO_LOSE).all())

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} tags are given by the other model too"

    def label_meter(self, model_label: str) -> LabelMeter:
        return _TagMetrics(model_label)


class PossibleTags(MultiLabel):
    """A classifier's logits, which may meet a sigmoid instead. Only a lost tag counts."""

    good = broken = 0.0
    is_alternative, is_aligned = True, False

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name in (name for name in probe.steady() if not hits_labels(probe, name)):
            if may_be_tags(probe.flat_rows(name)):
                return cls(probe, name)
        return None

    def is_covered(self, totals: Array) -> bool:
        return True

    def criterion(self, quality: float) -> str:
        return "its values may be tags. If they are not, pass --task classification"


def _has_tags(probe: Probe, name: str) -> bool:
    """Tell whether the labels are a flag for each score, with several set in some row."""
    pairs = ((run.batch.labels, run.outputs[name]) for run in probe.runs)
    rows = [x for x, scores in pairs if is_array(x, "biuf") and x.shape == scores.shape]
    are_flags = all(x.ndim == 2 and np.isin(x, (0, 1)).all() for x in rows)
    return are_flags and any((x.sum(1) > 1).any() for x in rows)


class _TagMetrics(LabelMeter):
    """F1 over all tags where a label is a row of flags, and top-1 where it is one class."""

    def __init__(self, model_label: str) -> None:
        self._counts, self._one_class = np.zeros(2), AccuracyMeter(model_label)

    def add(self, expected: Sequence[Array], actual: Sequence[Array], labels: Array) -> None:
        scores = np.asarray(actual)
        if labels.size != scores.size or labels.dtype.kind not in "biuf":
            self._one_class.add(scores, labels)
            return
        truth, given = labels.reshape(scores.shape) >= 0.5, scores >= 0.5
        self._counts += 2 * np.sum(truth & given), truth.sum() + given.sum()

    def result(self) -> dict[str, float]:
        both, either = self._counts
        return {"f1": float(100 * both / either)} if either else self._one_class.result()
