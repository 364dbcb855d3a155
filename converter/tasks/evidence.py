"""What the original's own values show about an output, where nothing else tells its task."""

from statistics import NormalDist

import numpy as np

from onnxq.passes.core.graph import Array

# Scores that lie further apart than this, in nats, are a quantity with a unit.
_WIDEST_LOGITS = 30.0
# How much further the top of a trained classifier stands out than the largest of normal numbers.
_OUTSTANDING = 1.25
# The variance of a row's sum, against what independent columns would give.
_RIVALRY = 0.25
_NEAR, _OFTEN, _FEWEST_LOUD = 0.1, 0.1, 4
_MOST_ROWS = 4096


def may_be_logits(rows: Array) -> bool:
    """Take [rows, classes]. A softmax of them would favour some class, but not without limit."""
    rows = _some(rows)
    return bool(len(rows)) and 0.5 <= float(np.median(rows.std(1))) <= _WIDEST_LOGITS


def are_logits(rows: Array) -> bool:
    """Tell whether one class stands out in most rows, as it would not among mere quantities."""
    rows, classes = _some(rows), rows.shape[1]
    if not may_be_logits(rows) or len(np.unique(rows.argmax(1))) < 2:
        return False
    # Blom's formula, for deviations that are taken from the row itself.
    usual = NormalDist().inv_cdf((classes - 0.375) / (classes + 0.25)) / (1 - 1 / classes) ** 0.5
    lead = (rows.max(1) - rows.mean(1)) / np.maximum(rows.std(1), 1e-30)
    confidence = 1 / np.exp(rows - rows.max(1, keepdims=True)).sum(1)
    return bool(np.median(lead) >= _OUTSTANDING * usual and np.median(confidence) >= 1 / 3)


def compete(rows: Array) -> bool:
    """Tell whether one class rises as the others fall, as training through a softmax makes them."""
    rows = _some(rows)
    return may_be_logits(rows) and bool(rows.sum(1).var() < _RIVALRY * rows.var(0).sum())


def may_be_tags(logits: Array) -> bool:
    """Take [rows, classes]. A tagger says no to most tags, and often yes to several."""
    logits = _some(logits)
    is_mostly_no = len(logits) > 0 and np.median(sigmoid(logits)) < _NEAR
    return bool(is_mostly_no and np.mean((logits > 0).sum(1) > 1) >= _OFTEN)


def spike_height(rows: Array) -> float:
    """Take [values, channels]. Return the highest spike, if even the loud channels mostly rest.

    The channels then share one unit, as a piano roll's notes do, and a quiet one is silent.
    """
    rows = _some(rows)
    heights = np.abs(rows - np.median(rows)) if rows.size else np.zeros((1, 1))
    loud = heights[:, heights.max(0) > 2 * _NEAR * heights.max()]
    is_sparse = loud.shape[1] >= _FEWEST_LOUD and np.quantile(loud, 0.75) < _NEAR / 2 * loud.max()
    return float(loud.max()) if is_sparse else 0.0


def decided_share(probabilities: Array) -> float:
    """Return the share that is near 0 or 1. Without any over a half, they decide nothing."""
    is_decided = np.abs(probabilities - 0.5) > 0.5 - _NEAR
    return float(is_decided.mean()) if (probabilities > 0.5).any() else 0.0


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + np.tanh(logits / 2) / 2)


def _some(rows: Array) -> Array:
    rows = rows[:: len(rows) // _MOST_ROWS + 1].astype(np.float64)
    return np.asarray(rows[np.isfinite(rows).all(1)])
