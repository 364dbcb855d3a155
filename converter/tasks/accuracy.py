"""Top-1 and top-5 accuracy against labels."""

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
        self.rows = 0
        self.classes = 0
        self._model_label = model_label
        self._first = self._in_five = 0

    def add(self, scores: Array, labels: Array) -> Array:
        """Take [rows, classes] scores and the labels of those rows. Return their class numbers."""
        self.classes = scores.shape[1]
        wanted = self._class_numbers(labels, scores)[:, None]
        own = np.take_along_axis(scores, wanted, axis=1)
        # Of equal scores the lower class wins, as with argmax, so a constant output gains nothing.
        ahead = (scores > own) | ((scores == own) & (np.arange(self.classes) < wanted))
        places = ahead.sum(axis=1)[~np.isnan(scores).any(axis=1)]
        self._first += int(np.sum(places < 1))
        self._in_five += int(np.sum(places < 5))
        self.rows += len(scores)
        return wanted[:, 0]

    def top1(self) -> float | None:
        return 100 * self._first / self.rows if self.rows else None

    def top5(self) -> float | None:
        return 100 * self._in_five / self.rows if self.rows else None

    def _class_numbers(self, labels: Array, scores: Array) -> Array:
        if labels.dtype.kind == "O" and all(map(np.isscalar, labels.flat)):
            labels = np.array(labels.tolist())
        is_numeric = labels.dtype.kind in "biuf"
        if is_numeric and labels.size == scores.size:
            rows = labels.reshape(scores.shape)
            if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
                return np.asarray(rows.argmax(axis=1))
        if not is_numeric or labels.size != len(scores):
            raise OnnxqError(
                f"The labels from row {self.rows} are {labels.dtype.name} {list(labels.shape)}, "
                f"but {self._model_label} scores {len(scores)} row(s) of {self.classes} classes. "
                "Give one class number a row, or leave the labels out."
            )
        labels = labels.ravel()
        is_valid = (labels >= 0) & (labels < self.classes) & (labels == np.floor(labels))
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise OnnxqError(
                f"Row {self.rows + row} of the data has the label {labels[row]}, but "
                f"{self._model_label} has {self.classes} classes. Labels are whole numbers from 0 "
                f"to {self.classes - 1}; if yours start at 1, subtract 1."
            )
        return labels.astype(np.intp)
