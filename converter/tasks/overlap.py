"""How boxes overlap, and non-maximum suppression."""

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array

_LEAST_SCORE = 0.01
_MOST_CANDIDATES = 1000
_SUPPRESSING_IOU = 0.65


def overlaps(first: Array, second: Array) -> Array:
    """Return the IoU of each pair of corners. Equal boxes have 1, even with no area."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    width, height = (np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]) for i in (0, 1))
    both = np.maximum(width, 0) * np.maximum(height, 0)
    either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both
    return np.where((a == b).all(0), 1, both / np.maximum(either, 1e-12))


def ranked(boxes: Boxes) -> Boxes:
    """Return the boxes that are worth a look, the best first."""
    is_sound = (boxes.scores >= _LEAST_SCORE) & (np.abs(boxes.corners) < 1e9).all(1)
    boxes = boxes.take(is_sound)
    return boxes.take(np.argsort(-boxes.scores, kind="stable")[:_MOST_CANDIDATES])


def suppressed(boxes: Boxes) -> Boxes:
    """Drop each box that a better one of its class covers."""
    boxes = ranked(boxes)
    is_kept = np.ones(len(boxes), bool)
    for members in (np.flatnonzero(boxes.classes == x) for x in np.unique(boxes.classes)):
        covers = np.triu(overlaps(*[boxes.corners[members]] * 2) > _SUPPRESSING_IOU, 1)
        for member, covered in zip(members, covers, strict=True):
            if is_kept[member]:
                is_kept[members[covered]] = False
    return boxes.take(is_kept)
