"""Sharing the data out among calibration, a budget's search, and its confirmation."""

from dataclasses import dataclass
from itertools import islice

from onnxq.conversion.budgeting.budget import Budget
from onnxq.data.batches import Batch
from onnxq.data.split import Samples, count_of
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError

_FOLD, _COUNTING_FOLD = 32, 128
_MOST_CONFIRMATIONS = 3
_FEWEST_CONFIRMATIONS = 2


@dataclass(frozen=True)
class Folds:
    samples: Samples
    """Its verification samples are the search's."""
    confirmations: list[Spool[Batch]]
    """One for each attempt, since a fold that fails has then had its say in the choice."""


def samples_wanted(budget: Budget) -> int:
    """Return how many samples to read beyond those for calibration."""
    return (1 + _MOST_CONFIRMATIONS) * _fold_size(budget)


def share_out(
    calibration: Spool[Batch], rest: Spool[Batch], budget: Budget, *, is_replay: bool = False
) -> Folds:
    """With little data, the search uses calibration samples, and calibration gives some up.

    A replay's cannot, since the plan's scales have seen them all.
    """
    total = len(calibration) + len(rest)
    if total - (len(calibration) if is_replay else 1) < _FEWEST_CONFIRMATIONS:
        seen = f"the {count_of(calibration)} that the plan is" if is_replay else "those that it is"
        raise OnnxqError(
            f"{budget.limits} needs samples to confirm on, beyond {seen} calibrated on, and the "
            f"data has only {total} batches. Pass at least {_FEWEST_CONFIRMATIONS * _FOLD} more."
        )
    rows = (count_of(calibration) + count_of(rest)) / total
    wanted = min(total // 2, _FEWEST_CONFIRMATIONS * max(round(_FOLD / rows), 1))
    held = len(rest) if is_replay else max(len(rest), wanted, _FEWEST_CONFIRMATIONS)
    kept = Spool(islice(calibration, total - held))

    def held_out(first: int, step: int) -> Spool[Batch]:
        # Interleaved, since data often comes sorted by class.
        spools = (
            (calibration, i) if i < len(calibration) else (rest, i - len(calibration))
            for i in range(len(kept) + first, total, step)
        )
        return Spool(spool[index] for spool, index in spools)

    size = max(round(_fold_size(budget) / rows), 1)
    count = min(max(held // size, _FEWEST_CONFIRMATIONS), 1 + _MOST_CONFIRMATIONS)
    folds = [held_out(first, count) for first in range(count)]
    if count > _FEWEST_CONFIRMATIONS:
        return Folds(Samples(kept, folds[0], "held-out"), folds[1:])
    return Folds(Samples(kept, kept.spread(size), "calibration"), folds)


def _fold_size(budget: Budget) -> int:
    return _COUNTING_FOLD if budget.counts_samples else _FOLD
