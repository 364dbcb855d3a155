"""YOLOX's raw output as boxes, and how many of them two models agree on."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_STRIDES = (8, 16, 32)
_SURE, _FOUND = 0.3, 0.2
_SAME_BOX, _SUPPRESSED = 0.5, 0.45


def agreements(expected: Array, actual: Array) -> list[bool]:
    """Tell of each sure box of either model whether the other finds it."""
    first, second = _boxes(expected[0]), _boxes(actual[0])
    return [
        bool((_overlaps(box, others) >= _SAME_BOX).any())
        for own, others in ((first, second), (second, first))
        for box in own[own[:, 4] >= _SURE]
    ]


def _boxes(raw: Array) -> Array:
    """Return rows of two corners, a score and a class, after suppression."""
    side = math.isqrt(round(len(raw) / sum(stride**-2 for stride in _STRIDES)))
    cells = np.array([(x, y, s) for s in _STRIDES for y, x in np.ndindex(side // s, side // s)])
    centres, sizes = (raw[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(raw[:, 2:4]) * cells[:, 2:]
    scores = raw[:, 4] * raw[:, 5:].max(1)
    rows = np.c_[centres - sizes / 2, centres + sizes / 2, scores, raw[:, 5:].argmax(1)]
    kept = rows[:0]
    for row in sorted(rows[scores >= _FOUND], key=lambda row: -row[4]):
        if not (_overlaps(row, kept) > _SUPPRESSED).any():
            kept = np.vstack([kept, row])
    return kept


def _overlaps(box: Array, others: Array) -> Array:
    """Return the IoU with each of the others, or 0 where the class differs."""
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    common = np.maximum(sides, 0).prod(1)
    both = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
    return np.where(others[:, 5] == box[5], common / (both - common), 0)
