"""Taggers: one class for each token."""

from collections.abc import Sequence
from typing import Self

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.classification import (
    Accuracy,
    Classes,
    Classification,
    ClassTable,
    holds_scores,
    is_named_as_scores,
)
from onnxq.tasks.embedding import looks_like_embedding
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.task import LabelMeter


class TokenClassification(Classification):
    name = "token-classification"
    needs = "a float output of [rows, tokens, classes]"
    units = "tokens"

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        fitting = [
            n for n, x in probe.steady(slice(2, 3)).items() if x.ndim == 3 and x.shape[2] > 1
        ]
        if is_named:
            fitting.sort(key=lambda name: not holds_scores(probe, name, probe.rows(name)))
            return cls(probe, fitting[0]) if fitting else None
        for name in fitting:
            is_by_token = probe.floats[name].shape[:2] == probe.first.token_shape
            if holds_scores(probe, name, rows := probe.rows(name)):
                return cls(probe, name)
            is_open = is_by_token and not looks_like_embedding(probe, name)
            if is_open or is_named_as_scores(name, rows):
                return cls(probe, name, is_guess=True)
        return None

    def decode(self, run: Run) -> ClassTable:
        output = run.outputs[self.reads[0]]
        return self._table(output, run.real_in(output))

    def label_meter(self, model_label: str) -> LabelMeter:
        return _TokenAccuracy(model_label)


class _TokenAccuracy(Accuracy):
    def add(self, expected: Sequence[Classes], actual: Sequence[Classes], labels: Array) -> None:
        assert isinstance(expected, ClassTable) and isinstance(actual, ClassTable)
        assert actual.scores is not None
        rows, tokens = actual.best.shape
        if labels.size == rows and tokens > 1:
            return  # They are about whole texts.
        if labels.dtype.kind not in "iuf" or labels.size != rows * tokens:
            raise OnnxqError(
                f"The labels are {labels.dtype.name} {list(labels.shape)}, but "
                f"{self._meter.model_label} tags {rows} row(s) of {tokens} tokens. Give a class "
                "number for each token, and -100 for those that do not count."
            )
        labels = labels.reshape(rows, tokens)
        if (counted := (labels >= 0) & actual.real).any():
            tags = self._meter.add(actual.scores[counted], labels[counted])
            self._meetings.update(zip(tags.tolist(), expected.best[counted].tolist(), strict=True))

    def result(self) -> dict[str, float]:
        return {metric: x for metric, x in super().result().items() if metric == "top1"}
