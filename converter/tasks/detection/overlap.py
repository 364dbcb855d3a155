"""How boxes overlap, and non-maximum suppression."""

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array

_SUPPRESSING_IOU = 0.65


def overlaps(first: Array, second: Array) -> Array:
    """Return the IoU of each pair of corners. Equal boxes have 1, even with no area."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    width, height = (np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]) for i in (0, 1))
    both = np.maximum(width, 0) * np.maximum(height, 0)
    either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both
    return np.where((a == b).all(0), 1, both / np.maximum(either, 1e-12))


def box_ious(first: Boxes, second: Boxes) -> Array:
    """Return the IoU of each pair of boxes, as they are turned."""
    if first.angles is None and second.angles is None:
        return overlaps(first.corners, second.corners)
    a, b = (x.vertices().astype(np.float64) @ [1, 1j] for x in (first, second))
    hulls = (np.c_[x.real.min(1), x.imag.min(1), x.real.max(1), x.imag.max(1)] for x in (a, b))
    rows, columns = np.nonzero(overlaps(*hulls))
    ious = np.zeros((len(a), len(b)))
    ious[rows, columns] = _turned_ious(a[rows], b[columns])
    return ious


def _turned_ious(a: Array, b: Array) -> Array:
    """Take pairs of rectangles as complex vertices.

    With the first as the unit square, the second's outline clamped to it encloses what they share.
    """
    origin, across, down = a[:, :1], a[:, 1:2] - a[:, :1], a[:, 3:] - a[:, :1]
    with np.errstate(all="ignore"):
        starts = np.stack([((b - origin) / side).real for side in (across, down)], -1)
        steps = np.roll(starts, -1, 1) - starts
        bends = np.concatenate([starts[..., :1] * 0, -starts / steps, (1 - starts) / steps], -1)
        bends = np.sort(np.nan_to_num(bends).clip(0, 1))[..., None]
        x, y = (starts[:, :, None] + bends * steps[:, :, None]).clip(0, 1).reshape(-1, 20, 2).T
        area = abs(across * down)[:, 0]
        both = area * abs((x * np.roll(y, -1, 0) - y * np.roll(x, -1, 0)).sum(0)) / 2
        either = area + abs((b[:, 1] - b[:, 0]) * (b[:, 3] - b[:, 0])) - both
        return np.where((a == b).all(1), 1, np.nan_to_num(both / either))


def unsuppressed(boxes: Boxes) -> Array:
    """Take boxes with the best first, and flag those that no better one of their class covers."""
    is_kept = np.ones(len(boxes), bool)
    for members in (np.flatnonzero(boxes.classes == x) for x in np.unique(boxes.classes)):
        covers = np.triu(box_ious(*[boxes.take(members)] * 2) > _SUPPRESSING_IOU, 1)
        for member, covered in zip(members, covers, strict=True):
            if is_kept[member]:
                is_kept[members[covered]] = False
    return is_kept
