"""The best rows of a sample, such as boxes in an unknown layout or points with descriptors.

A near tie swaps two rows, in every output that has a row for each.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.rows import is_ranked, numbers
from onnxq.tasks.probe import Probe, Run, is_unit
from onnxq.tasks.signal import MAY_BE_BOXES
from onnxq.tasks.task import Pair, Task

# Of the way from the last row's score to the best. The rows under it come and go.
_LEAST_SCORE = 0.3
# In standard deviations of each column.
_NEAR = 0.3


class RankedRows(Task):
    """An answer is [rows, columns], with the outputs side by side."""

    name = "signal"
    units = "rows"
    measure = "the share of the best rows that come back"
    good, broken = 95.0, 70.0
    has_agreement = has_fixed_shapes = is_aligned = False

    def __init__(self, probe: Probe, names: list[str], axes: int, scores: tuple[str, int]) -> None:
        """The first `axes` of each output count the rows. `scores` is an output and its column."""
        joined = "their rows belong together, and may come in any order"
        super().__init__(*names, assumption=joined if len(names) > 1 else MAY_BE_BOXES)
        self._axes, self._forms = axes, [probe.first.outputs[x].shape[axes:] for x in names]
        ends = np.cumsum([0, *(np.prod(form, dtype=int) for form in self._forms)])
        self._columns = dict(zip(names, (slice(*x) for x in pairwise(ends)), strict=True))
        self._score = self._columns[scores[0]].start + scores[1]
        tables = [x for run in probe.runs for x in self.decode(run) if len(x)]
        rows, last = np.concatenate(tables), np.median([x[:, self._score].min() for x in tables])
        self._least = last + _LEAST_SCORE * (rows[:, self._score].max() - last)
        best = self._best(rows)
        self._spreads = np.maximum(best.std(0), 1e-3 * abs(best).max(0) + 1e-6)

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        for names, axes in _tables(probe):
            for name in (name for name in names if name in probe.floats):
                outputs = [_columns_of(run.outputs[name], axes) for run in probe.runs]
                is_alone = outputs[0].shape[-1] == 1
                # The points of an image that pass a threshold come in the order of their places.
                is_cut = is_alone and name in probe.free and probe.first.image_shape
                if is_cut and probe.is_unit(name) and probe.values(name).size:
                    return cls(probe, names, axes, (name, 0))
                falls = (np.diff(outputs[0], axis=-2) <= 0).all(tuple(range(axes)))
                for column in np.flatnonzero(falls).tolist():
                    scores = [x[..., column] for x in outputs]
                    if (is_alone or all(map(is_unit, scores))) and is_ranked(scores):
                        return cls(probe, names, axes, (name, column))
        return None

    def decode(self, run: Run) -> list[Array]:
        outputs, axes = [np.asarray(run.outputs[name]) for name in self.reads], self._axes
        rows, forms = {x.shape[:axes] for x in outputs}, [x.shape[axes:] for x in outputs]
        if len(rows) > 1 or forms != self._forms or len(rows.pop()) < axes:
            return []
        table = np.concatenate([_columns_of(x, axes) for x in outputs], -1, dtype=np.float64)
        return [*np.array(np.nan_to_num(table), ndmin=3)]

    def tally_one(self, expected: Array, actual: Array) -> Array:
        sides = (expected, actual), (actual, expected)
        found = sum(len(self._paired(*side)[0]) for side in sides)
        return np.array([[found], [len(self._best(expected)) + len(self._best(actual))]])

    def unread(self, expected: Sequence[Array], actual: Sequence[Array]) -> dict[str, Pair]:
        want, got = np.concatenate([*map(self._paired, expected, actual)], 1)
        return {name: (want[:, x], got[:, x]) for name, x in self._columns.items() if len(want)}

    def noise(self, totals: Array) -> float | None:
        return 1 - float(self.quality(totals)) if self.count(totals) else None

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of the best rows agree with the original, in any order"

    def _best(self, rows: Array) -> Array:
        return np.asarray(rows[rows[:, self._score] >= self._least])

    def _paired(self, own: Array, others: Array) -> Pair:
        """Return the best rows that have one near them, and those."""
        own = self._best(own)
        if not len(others):
            return own[:0], others
        a, b = own / self._spreads, others / self._spreads
        squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
        is_near = squares.min(1) <= _NEAR**2 * own.shape[1]
        return own[is_near], others[squares.argmin(1)[is_near]]


def _tables(probe: Probe) -> Iterator[tuple[list[str], int]]:
    """Yield the outputs that have the same rows, and how many axes count those."""

    def sizes(name: str, part: slice) -> list[tuple[int, ...]]:
        return [np.shape(run.outputs[name])[part] for run in probe.runs]

    for name in numbers(probe):
        axes = probe.first.outputs[name].ndim - 1
        if axes == 2 or (axes == 1 and name in probe.free):
            alike = (x for x in numbers(probe) if sizes(x, slice(axes)) == sizes(name, slice(axes)))
            names = [x for x in alike if len({*sizes(x, slice(axes, None))}) == 1]
            columns = (_columns_of(probe.first.outputs[x], axes).shape[-1] for x in names)
            if (
                name in names
                and sum(columns) >= 3
                and max(x[-1] for x in sizes(name, slice(axes))) > 1
            ):
                yield names, axes


def _columns_of(output: Array, axes: int) -> Array:
    return output.reshape(*output.shape[:axes], np.prod(output.shape[axes:], dtype=int))
