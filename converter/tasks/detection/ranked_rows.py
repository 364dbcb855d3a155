"""A table of an image's best rows, such as boxes in an unknown layout. A near tie swaps two."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.rows import is_ranked
from onnxq.tasks.probe import Probe, Run, is_unit
from onnxq.tasks.signal import MAY_BE_BOXES
from onnxq.tasks.task import Pair, Task

# Of the best score. The rows under it describe the background.
_LEAST_SCORE = 0.3
# In standard deviations of each column.
_NEAR = 0.3


class RankedRows(Task):
    name = "signal"
    units = "rows"
    measure = "the share of the best rows that come back"
    good, broken = 95.0, 70.0
    has_agreement = has_fixed_shapes = is_aligned = False

    def __init__(self, name: str, column: int, rows: Array) -> None:
        super().__init__(name, assumption=MAY_BE_BOXES)
        self._column, self._least = column, _LEAST_SCORE * rows[:, column].max()
        best = rows[rows[:, column] >= self._least]
        self._spreads = np.maximum(best.std(0), 1e-3 * abs(best).max(0) + 1e-6)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for name, first in probe.floats.items():
            tables = [run.outputs[name] for run in probe.runs]
            is_table = first.ndim == 3 or (first.ndim == 2 and name in probe.free)
            if not is_table or len({x.shape[-1] for x in tables}) > 1 or first.shape[-1] < 3:
                continue
            for column in range(first.shape[-1]):
                scores = [x[..., column] for x in tables]
                if all(map(is_unit, scores)) and is_ranked(scores):
                    return cls(name, column, np.nan_to_num(probe.rows(name)))
        return None

    def decode(self, run: Run) -> list[Array]:
        table = np.nan_to_num(run.outputs[self.reads[0]]).astype(np.float64)
        is_alike = table.shape[-1:] == self._spreads.shape
        return [*np.array(table, ndmin=3)] if is_alike else []

    def tally_one(self, expected: Array, actual: Array) -> Array:
        sides = (expected, actual), (actual, expected)
        found = sum(len(self._paired(*side)[0]) for side in sides)
        return np.array([[found], [len(self._best(expected)) + len(self._best(actual))]])

    def unread(self, expected: Sequence[Array], actual: Sequence[Array]) -> dict[str, Pair]:
        want, got = np.concatenate([*map(self._paired, expected, actual)], 1)
        return {self.reads[0]: (want, got)} if len(want) else {}

    def noise(self, totals: Array) -> float | None:
        return 1 - float(self.quality(totals)) if self.count(totals) else None

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of the best rows agree with the original, in any order"

    def _best(self, rows: Array) -> Array:
        return np.asarray(rows[rows[:, self._column] >= self._least])

    def _paired(self, own: Array, others: Array) -> Pair:
        """Return the best rows that have one near them, and those."""
        own = self._best(own)
        if not len(others):
            return own[:0], others
        a, b = own / self._spreads, others / self._spreads
        squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
        is_near = squares.min(1) <= _NEAR**2 * own.shape[1]
        return own[is_near], others[squares.argmin(1)[is_near]]
