"""Both models' answers for one head, tallied batch by batch."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxq.data.batches import Batch
from onnxq.data.stacks import require_readable
from onnxq.tasks.channels import CenteredMeter
from onnxq.tasks.probe import Run
from onnxq.tasks.task import LabelMeter, Task
from onnxq.tasks.verdict import Tallies

_Place = tuple[Batch, int, int]
_SHOWN_CHANGES = 6


@dataclass(frozen=True)
class Change:
    """A row that the two models answer differently, with both answers in brief."""

    amount: float
    batch: Batch
    number: int
    """The batch's place among those that were scored."""
    row: int
    expected: Any
    actual: Any


class AnswerMeter:
    def __init__(self, task: Task, labels: LabelMeter | None) -> None:
        self.task, self.labels = task, labels
        self.tallies, self.changes = Tallies(), list[Change]()
        self.unread: dict[str, CenteredMeter] = defaultdict(CenteredMeter)
        self._has_compared, self._is_suited = False, True
        self._first: Run | None = None
        self._waiting: list[tuple[_Place, Any, Any]] = []

    @property
    def is_misshapen(self) -> bool:
        return self.tallies.rows > 0 and not self._has_compared

    def add(self, number: int, original: Run, run: Run) -> None:
        task, labels = self.task, run.batch.labels
        self._first = self._first or original
        if not (self._is_suited and task.suits(original, self._first)):
            self._is_suited, self.tallies, self._waiting = False, Tallies(), []
            return
        if not (expected := task.decode(original)):
            return
        actual: Sequence[Any] = []
        if all(self._is_like(original.outputs[name], run.outputs.get(name)) for name in task.reads):
            actual = expected if run.outputs is original.outputs else task.decode(run)
        if len(actual) != len(expected):  # Outputs of another form keep nothing.
            self.tallies.add(task.tally(expected, expected) * [[0], [1]])
            return
        self._has_compared = True
        if self.labels and not (labels is None and task.needs_labels):
            require_readable(labels if task.needs_labels else None)
            self.labels.add(expected, actual, np.asarray(labels))
        for name, pair in task.unread(expected, actual).items():
            self.unread[name].add(*pair)
        places = [(run.batch, number, row) for row in range(len(expected))]
        if task.block == 1:
            self._tally(places, expected, actual)
        else:
            self._waiting += zip(places, expected, actual, strict=True)
        # A block's worth stays back, so that the last is not a short one.
        while len(self._waiting) >= 2 * task.block:
            self._tally(*zip(*self._waiting[: task.block], strict=True))
            del self._waiting[: task.block]

    def finished(self) -> Self:
        """Return a copy with every row tallied. This one can still take more."""
        other = copy(self)
        if self._waiting:
            other.tallies = deepcopy(self.tallies)
            other._tally(*zip(*self._waiting, strict=True))
        return other

    def _is_like(self, expected: Any, actual: Any) -> bool:
        if self.task.has_fixed_shapes:
            return actual is not None and np.shape(actual) == np.shape(expected)
        return actual is not None

    def _tally(
        self, places: Sequence[_Place], expected: Sequence[Any], actual: Sequence[Any]
    ) -> None:
        tallies = self.task.tally(expected, actual)
        self.tallies.add(tallies)
        losses = self.task.losses(tallies).round(9)
        worst = (
            int(x) for x in np.argsort(-losses, kind="stable")[:_SHOWN_CHANGES] if losses[x] > 0
        )
        brief = self.task.brief
        found = (Change(losses[x], *places[x], brief(expected[x]), brief(actual[x])) for x in worst)
        self.changes = heapq.nlargest(_SHOWN_CHANGES, [*self.changes, *found], lambda x: x.amount)
