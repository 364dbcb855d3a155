"""The order in which samples are read, such that every beginning of it covers the whole source.

Plans and checkpoints hold only the length that was drawn from, so the order must never change.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import TypeVar

T = TypeVar("T")

GOLDEN_RATIO = 0.6180339887
_JITTER = 1 / 64
_ROWS_OF_FIRST_PASS = 2048


@dataclass
class Draw:
    span: int | None = None
    """How many samples are drawn from. Any after them follow in their own order.

    None becomes the length of the source, if that is known.
    """
    seed: int = 0

    def order(self, length: int, classes: Sequence[Hashable] | None = None) -> Iterator[int]:
        """Return every index once, at a cost that follows those taken. `classes` take turns."""
        if self.span is None:
            self.span = length
        span = min(self.span, length)
        drawn = _spread(span, self.seed) if classes is None else _by_class(classes[:span])
        return chain(drawn, range(span, length))

    def within(self, index: int) -> "Draw":
        """Return the draw for the samples inside one item of the source."""
        return Draw(None, index) if self.span else IN_ORDER

    def of_rows(self, rows: Callable[[], Iterable[T]]) -> Iterator[T]:
        """Draw from a file that can only be read from its start, holding only the drawn rows."""
        if self.span == 0:
            yield from rows()
            return
        order, size = self.order(sum(1 for _ in rows())), _ROWS_OF_FIRST_PASS
        while wanted := dict.fromkeys(islice(order, size)):
            found = {index: row for index, row in enumerate(rows()) if index in wanted}
            yield from (found[index] for index in wanted if index in found)
            size *= 4


IN_ORDER = Draw(0)


def in_turns(groups: Iterable[Iterator[T]]) -> Iterator[T]:
    """Yield the first item of each group, then the second of each, and so on."""
    while groups:
        unfinished = []
        for group in groups:
            for item in islice(group, 1):
                yield item
                unfinished.append(group)
        groups = unfinished


def _spread(length: int, seed: int) -> Iterator[int]:
    """Leap by the golden ratio, which leaves no wide gap in data that is sorted by class.

    A random jitter keeps the leaps from falling into step with data that has a period.
    """
    random = Random(seed).random  # The one method whose values Python promises to keep.
    start = random()
    taken: list[int] = []
    for turn in range(length):
        place = (start + turn * GOLDEN_RATIO + random() * _JITTER) % 1
        rank = int(place * (length - turn))  # Among those that are left.
        before = bisect_right(range(turn), rank, key=lambda index: taken[index] - index)
        taken.insert(before, rank + before)
        yield rank + before


def _by_class(classes: Sequence[Hashable]) -> Iterator[int]:
    members: dict[Hashable, list[int]] = {}
    for index, name in enumerate(classes):
        members.setdefault(name, []).append(index)
    groups = enumerate(members.values())
    return in_turns(map(group.__getitem__, _spread(len(group), seed)) for seed, group in groups)
