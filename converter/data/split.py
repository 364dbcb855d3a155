"""The samples of one job, read once and kept out of memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal

from onnxq.data.batches import Batch
from onnxq.data.draw import Draw
from onnxq.data.inputs import InputSpec
from onnxq.io.spool import Spool

SYNTHETIC_SAMPLES = 8
HELD_OUT_SAMPLES = 32
MOST_SCORED_SAMPLES = 256
TRIAL_SAMPLES = 16

Origin = Literal["held-out", "calibration", "synthetic"]


@dataclass(frozen=True)
class Samples:
    calibration: Spool[Batch]
    verification: Spool[Batch]
    verified_on: Origin
    """Only a budget's search uses calibration samples, and others then confirm it."""
    spare: Spool[Batch] | None = None
    """Neither calibration nor the verdict sees these."""
    further: Iterable[Spool[Batch]] = ()
    """More of the data, in parts that are read only while the verdict is open."""
    rest: Iterator[Batch] = field(default_factory=lambda: iter(()))
    """The data that nothing has read, from which `further` takes its parts too."""
    as_used: Callable[[Spool[Batch]], Spool[Batch]] = lambda batches: batches
    """Gives the steps of a stream those that lead to them."""


def count_of(batches: Spool[Batch]) -> int:
    return sum(batch.count for batch in batches)


def share_of(total: int) -> int:
    """Return how many of so many samples to hold out."""
    return min(_part_of(total), HELD_OUT_SAMPLES)


def up_to(batches: Iterator[Batch], stops: Sequence[int]) -> list[Spool[Batch]]:
    """Return the batches up to each of `stops`, which count samples, and read no further."""
    parts: list[Spool[Batch]] = [Spool() for _ in stops]
    taken = 0
    for part, stop in zip(parts, stops, strict=True):
        while taken < stop and (batch := next(batches, None)):
            part.append(batch)
            taken += batch.count
    return parts


def doubling(batches: Iterator[Batch]) -> Iterator[Spool[Batch]]:
    """Yield the samples to score after the held-out ones, each time as many again."""
    scored = HELD_OUT_SAMPLES
    while scored < MOST_SCORED_SAMPLES:
        yield up_to(batches, [scored])[0]
        scored *= 2


def held_back(
    calibration: Spool[Batch], rest: Spool[Batch], samples: int, batches: int
) -> tuple[Spool[Batch], Spool[Batch]]:
    """Return both again, with the last calibration batches moved over until `rest` has so many."""
    lacking = samples - count_of(rest)
    kept, most = len(calibration), len(calibration) + len(rest) - batches
    while (lacking > 0 or kept > most) and kept > 1:
        kept -= 1
        lacking -= calibration[kept].count
    return moved(calibration, rest, len(calibration) - kept)


def lacking_for_trials(calibration: Spool[Batch], spare: Spool[Batch]) -> int:
    """Return how many batches calibration gives up for trials, which get an eighth at most."""
    share = min(count_of(calibration) // 8, TRIAL_SAMPLES)
    return len(calibration) - len(held_back(calibration, spare, share, 0)[0])


def moved(
    calibration: Spool[Batch], rest: Spool[Batch], count: int
) -> tuple[Spool[Batch], Spool[Batch]]:
    """Return both again, with so many of the last calibration batches moved over, but never all."""
    if (kept := max(len(calibration) - count, 1)) >= len(calibration):
        return calibration, rest
    return Spool(islice(calibration, kept)), Spool(chain(islice(calibration, kept, None), rest))


def parted(feed: Batch, inputs: list[InputSpec], draw: Draw) -> tuple[Spool[Batch], Spool[Batch]]:
    """Hold back a quarter or an eighth of the rows of the only feed, if its batch size is free."""
    count = len(feed.split(inputs))
    order, held = list(draw.order(count)), _part_of(count)
    kept, *rest = feed.split(inputs, order[:-held], order[-held:]) or [feed]
    return Spool([kept]), Spool(rest)


def _part_of(total: int) -> int:
    """Where even a quarter is too few for a verdict, calibration needs the samples more."""
    return max(total // (4 if total >= HELD_OUT_SAMPLES else 8), 1)
