"""How much of each box another model keeps, from 0 to 1.

A model's own error against the truth is independent of a conversion's, so the two add as squares.
Each part therefore falls off as a bell curve: a small change costs next to nothing.
"""

from dataclasses import dataclass

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.detections import FOUND_SCORE, Detections
from onnxq.tasks.detection.overlap import box_ious, overlaps
from onnxq.tasks.task import Pair

PARTS = ("key points", "masks", "angles", "scores", "places")
# The widths of the curves. The first two are fitted to the mAP of YOLOX-nano and DETR on COCO.
_IOU_WIDTH, _SCORE_WIDTH = 0.8, 1.6
_MASK_WIDTH, _CONFIDENCE_WIDTH, _ANGLE_WIDTH = 0.55, 0.5, 0.8
# Of a box's side: COCO's middle key point, on an object that fills 53% of its box.
_POINT_WIDTH = 0.14
_SAME_IOU, _TWIN_IOU, _TWIN_SCORE = 0.5, 0.8, 0.25


@dataclass(frozen=True)
class Matches:
    """One model's shown boxes, against the other model's candidates."""

    boxes: Boxes
    agrees: Array
    weights: Array
    """A sure box is likelier to be a true one, and one at the edge of being shown counts little."""
    is_paired: Array
    parts: dict[str, Array]
    """How much is kept of each of the `PARTS` that the boxes have."""
    points: Array
    """[2, boxes, points]: how much of each is kept, and how much there is to keep."""
    ious: Array
    """Of each box with its partner, or 0."""
    score_pairs: Pair
    """The scores of the paired boxes, and those of their partners."""


def matches(own: Detections, other: Detections) -> Matches:
    shown, others = own.shown, other.candidates
    boxes, found = own.boxes(shown), others.take(other.found)
    agrees = (box_ious(boxes, found) >= _SAME_IOU) & (boxes.classes[:, None] == found.classes)
    # A box that has only turned still finds its match, so that its angle takes the blame.
    turned = box_ious(boxes, others)
    ious = np.maximum(turned, overlaps(boxes.corners, others.corners))
    others_scores = np.broadcast_to(other.scores_for(boxes.classes), ious.shape)
    changes = _score_changes(boxes.scores, others_scores)
    places, scores = _bell(1 - ious, _IOU_WIDTH), _bell(changes, _SCORE_WIDTH)
    rows, columns = pairs = _paired(places * scores, turned)
    first, second = boxes.take(rows), other.boxes(columns, boxes.corners[rows])
    parts = {"places": places[pairs], "scores": scores[pairs]}
    points = np.zeros((2, len(boxes), 0 if boxes.points is None else boxes.points.shape[1]))
    if boxes.angles is not None:
        own_share = _bell(1 - turned[pairs], _IOU_WIDTH) / places[pairs]
        parts["angles"] = np.minimum(own_share, _bell(_turns(first, second), _ANGLE_WIDTH))
    if boxes.points is not None:
        points[:, rows] = _points_kept(first, second)
        parts["key points"] = points[0, rows].sum(1) / points[1, rows].sum(1)
    if first.masks is not None and second.masks is not None:
        parts["masks"] = _bell(1 - _mask_ious(first.masks, second.masks), _MASK_WIDTH)
    parts = {name: np.bincount(rows, x, len(boxes)) for name, x in parts.items()}
    weights = (boxes.scores.astype(np.float64) - FOUND_SCORE) ** 2
    is_paired = np.isin(range(len(boxes)), rows)
    own_ious, both = (
        np.bincount(rows, ious[pairs], len(boxes)),
        (first.scores, others_scores[pairs]),
    )
    return Matches(boxes, agrees.any(1), weights, is_paired, parts, points, own_ious, both)


def paired_extras(expected: Detections, actual: Detections) -> dict[str, Pair]:
    """Return the extras of the original's shown boxes, beside those of their twins.

    Neighbouring cells give nearly one box, and only the extras tell which of them is the twin.
    """
    if not (expected.extras and len(actual.rows)):
        return {}
    shown, others = expected.shown, actual.candidates
    boxes, everyone = expected.candidates.take(shown), np.arange(len(others))
    are_twins = (box_ious(boxes, others) >= _TWIN_IOU) & (
        _score_changes(boxes.scores, others.scores) <= _TWIN_SCORE
    )
    pairs = {x: (expected.values(x, shown), actual.values(x, everyone)) for x in expected.extras}
    rows, columns = np.flatnonzero(are_twins.any(1)), []
    for row in rows:
        twins = np.flatnonzero(are_twins[row])
        distances = sum(((b[twins] - a[row]) ** 2).sum(1) for a, b in pairs.values())
        columns.append(twins[np.argmin(distances)])
    return {name: (a[rows], b[columns]) for name, (a, b) in pairs.items()}


def _bell(changes: Array, width: float | Array) -> Array:
    """It is 0 from √2 times its width on, and for a change that is no number."""
    return np.asarray(np.nan_to_num(np.maximum(1 - (changes / width) ** 2 / 2, 0) ** 2))


def _score_changes(scores: Array, others: Array) -> Array:
    return np.asarray(abs(scores[:, None] - others) / np.sqrt(scores[:, None] * others + 1e-12))


def _paired(closeness: Array, ious: Array) -> tuple[Array, Array]:
    """Give each row a column of its own, the closest pairs first. A duplicate box gets none."""
    left, pairs = closeness + 1e-6 * ious * (closeness > 0), []
    for row in np.argsort(-left.max(1, initial=0), kind="stable"):
        if left[row].max(initial=0) > 0:
            pairs.append((row, column := left[row].argmax()))
            left[:, column] = 0
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    return rows, columns


def _turns(first: Boxes, second: Boxes) -> Array:
    """A box with its sides swapped is the same one a quarter turn on."""
    assert first.angles is not None and second.angles is not None
    own, other = (x.corners[:, 2:] - x.corners[:, :2] for x in (first, second))
    straight, swapped = (abs(own - x).sum(1) for x in (other, other[:, ::-1]))
    turns = abs((first.angles - second.angles + np.pi / 2) % np.pi - np.pi / 2)
    # Of a square that has changed a little, either side may be the longer.
    either = np.minimum(turns, np.pi / 2 - turns)
    is_clear = [2 * straight < swapped, 2 * swapped < straight]
    return np.asarray(np.select(is_clear, [turns, np.pi / 2 - turns], either))


def _points_kept(first: Boxes, second: Boxes) -> Array:
    """After COCO's key point similarity. A point counts as far as either model sees it."""
    assert first.points is not None and second.points is not None
    sides = np.sqrt(abs(first.corners[:, 2:] - first.corners[:, :2]).prod(1, keepdims=True))
    changes = first.points - second.points
    kept = _bell(np.hypot(changes[..., 0], changes[..., 1]), _POINT_WIDTH * np.maximum(sides, 1))
    seen = np.nan_to_num(np.fmax(first.points, second.points)[..., 2]).clip(1e-3, 1)
    return np.array([seen * kept * _bell(changes[..., 2], _CONFIDENCE_WIDTH), seen])


def _mask_ious(first: Array, second: Array) -> Array:
    if first.shape != second.shape:
        return np.zeros(len(first))
    return np.asarray(
        1 - (first ^ second).sum((1, 2)) / np.maximum((first | second).sum((1, 2)), 1)
    )
