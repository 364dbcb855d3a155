"""Sharing the held-out samples out between a budget's search and its confirmation."""

from onnxq.conversion.budgeting.budget import Budget
from onnxq.data.batches import Batch
from onnxq.data.split import Samples, count_of
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError

_FOLD, _COUNTING_FOLD = 32, 128
_MOST_CONFIRMATIONS = 3
_FEWEST_CONFIRMATIONS = 2


def samples_wanted(budget: Budget) -> int:
    """Return how many samples to read beyond those for calibration."""
    return (1 + _MOST_CONFIRMATIONS) * _fold_size(budget)


def fewest_held_out(total: int) -> tuple[int, int]:
    """Return the samples, and the batches, that a budget needs even if calibration is short."""
    return min(total // 2, _FEWEST_CONFIRMATIONS * _FOLD), _FEWEST_CONFIRMATIONS


def share_out(
    calibration: Spool[Batch], held_out: Spool[Batch], budget: Budget
) -> tuple[Samples, list[Spool[Batch]]]:
    """Return the samples with the search's as those of verification, and the folds that confirm.

    Each attempt has a fold, since one that fails has then had its say in the choice. With little
    data, the search uses calibration samples.
    """
    if (held := len(held_out)) < _FEWEST_CONFIRMATIONS:
        raise OnnxqError(
            f"{budget.limits} needs samples to confirm on, beyond the {count_of(calibration)} that "
            f"the plan is calibrated on, and the data has only {len(calibration) + held} batches. "
            f"Pass at least {_FEWEST_CONFIRMATIONS * _FOLD} more."
        )
    rows = (count_of(calibration) + count_of(held_out)) / (len(calibration) + held)
    size = max(round(_fold_size(budget) / rows), 1)
    count = min(max(held // size, _FEWEST_CONFIRMATIONS), 1 + _MOST_CONFIRMATIONS)
    # Interleaved, since a generator's data may be sorted by class.
    folds = [Spool(held_out[i] for i in range(first, held, count)) for first in range(count)]
    if count > _FEWEST_CONFIRMATIONS:
        return Samples(calibration, folds[0], "held-out"), folds[1:]
    return Samples(calibration, calibration.spread(size), "calibration"), folds


def _fold_size(budget: Budget) -> int:
    return _COUNTING_FOLD if budget.counts_samples else _FOLD
