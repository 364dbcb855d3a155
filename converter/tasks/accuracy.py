"""Top-1 and top-5 accuracy against labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, is_array


def class_scores(outputs: Sequence[Any]) -> Array | None:
    """Return a classifier's [rows, classes] scores: its only float output, if it has that form."""
    floats = [o for o in outputs if is_array(o, "f")]
    if len(floats) != 1 or floats[0].ndim == 0 or floats[0].size == 0:
        return None
    scores = np.atleast_2d(floats[0])
    if sum(size > 1 for size in scores.shape[1:]) != 1:
        return None
    return scores.reshape(len(scores), -1)


class AccuracyMeter:
    """Counts how often the labelled class comes first, and among the first five."""

    def __init__(self, model_label: str) -> None:
        self.rows, self.model_label = 0, model_label
        self.hits: Counter[str] = Counter()
        """By metric: `top1`, and `top5` if the model gives scores."""

    def add(self, scores: Array, labels: Array) -> Array:
        """Take [rows, classes] scores and the labels of those rows. Return their class numbers."""
        wanted = self._class_numbers(labels, scores)[:, None]
        own = np.take_along_axis(scores, wanted, axis=1)
        # Of equal scores the lower class wins, as with argmax, so a constant output gains nothing.
        ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < wanted))
        places = ahead.sum(axis=1)[~np.isnan(scores).any(axis=1)]
        self.hits.update(top1=int(np.sum(places < 1)), top5=int(np.sum(places < 5)))
        self.rows += len(scores)
        return wanted[:, 0]

    def add_choices(self, choices: Array, labels: Array) -> None:
        self.hits.update(top1=int(np.sum(choices == labels)))
        self.rows += len(choices)

    def result(self) -> dict[str, float]:
        return {metric: 100 * hits / self.rows for metric, hits in self.hits.items() if self.rows}

    def _class_numbers(self, labels: Array, scores: Array) -> Array:
        if labels.dtype.kind == "O" and all(map(np.isscalar, labels.flat)):
            labels = np.array(labels.tolist())
        is_numeric, classes = labels.dtype.kind in "biuf", scores.shape[1]
        if is_numeric and labels.size == scores.size:
            rows = labels.reshape(scores.shape)
            if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
                return np.asarray(rows.argmax(axis=1))
        if not is_numeric or labels.size != len(scores):
            raise OnnxqError(
                f"The labels from row {self.rows} are {labels.dtype.name} {list(labels.shape)}, "
                f"but {self.model_label} scores {len(scores)} row(s) of {classes} classes. "
                "Give one class number a row, or leave the labels out."
            )
        labels = labels.ravel()
        is_valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise OnnxqError(
                f"Row {self.rows + row} of the data has the label {labels[row]}, but "
                f"{self.model_label} has {classes} classes. Labels are whole numbers from 0 "
                f"to {classes - 1}; if yours start at 1, subtract 1."
            )
        return labels.astype(np.intp)
