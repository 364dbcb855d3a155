"""A detector's boxes, with their key points and masks: which are kept, lost and new."""

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.samples.canvas import Canvas
from onnxq.analysis.reporting.samples.context import Context
from onnxq.analysis.reporting.samples.contrast import MOST_LINES, Contrast, Line, bounded
from onnxq.analysis.reporting.samples.pictures import mask_url
from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.overlap import box_ious

_SAME_IOU, _SEEN = 0.5, 0.5
_SIGNS = {"lost": "−", "new": "+"}


def boxes(change: Change, context: Context) -> Contrast:
    shape = context.run_of(change).image_shape
    assert shape is not None
    _, height, width = shape
    expected, actual, ious = _paired(change.expected, change.actual)
    kept, canvases = len(ious), (Canvas(width, height), Canvas(width, height))
    lines = [
        _draw(canvases[0], expected, kept, "lost", context),
        _draw(canvases[1], actual, kept, "new", context),
    ]
    notes = [f"{len(expected) - kept} lost, {len(actual) - kept} new, {kept} kept"]
    notes[0] += f" with a mean IoU of {np.mean(ious):.2f}" if kept else ""
    legend, masks = ["boxes"], list[str | None]([None, None])
    if expected.points is not None and actual.points is not None:
        before, after = _seen(expected.points), _seen(actual.points)
        earlier = np.concatenate([before[:kept], after[kept:] * np.nan])
        canvases[0].points(before.reshape(-1, 2))
        canvases[1].points(*(x.reshape(-1, 2) for x in (after, earlier)))
        notes += _moves(earlier, after)
        legend.append("points")
    if expected.masks is not None and actual.masks is not None:
        # A kept box has the same number on both sides, and so the same colour.
        numbers = np.r_[:kept, len(expected) : len(expected) + len(actual) - kept]
        maps = [_painted(expected.masks, np.arange(len(expected))), _painted(actual.masks, numbers)]
        maps[1] = maps[1] if maps[1].shape == maps[0].shape else np.zeros_like(maps[0])
        changed, covered = maps[0] != maps[1], np.count_nonzero(maps[0] | maps[1])
        masks = [mask_url(x, changed) for x in maps]
        notes += [f"{changed.sum() / covered:.0%} of the masks' pixels changed"] if covered else []
        legend.append("masks")
    answers = [*map(Canvas.answer, canvases, lines, masks)]
    return Contrast("; ".join(notes), answers, width / height, tuple(legend))


def _paired(expected: Boxes, actual: Boxes) -> tuple[Boxes, Boxes, list[float]]:
    """Put the boxes that match first and in the same order, and return their IoUs too."""
    ious = np.nan_to_num(box_ious(expected, actual)) * (expected.classes[:, None] == actual.classes)
    pairs: dict[int, int] = {}
    for row, column in sorted(
        np.argwhere(ious >= _SAME_IOU).tolist(), key=lambda x: -ious[x[0], x[1]]
    ):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column

    def ordered(boxes: Boxes, first: list[int]) -> Boxes:
        rest = (x for x in np.argsort(-boxes.scores).tolist() if x not in first)
        return boxes.take(np.array([*first, *rest], int))

    both = ordered(expected, [*pairs]), ordered(actual, [*pairs.values()])
    return *both, [float(ious[pair]) for pair in pairs.items()]


def _draw(canvas: Canvas, boxes: Boxes, kept: int, kind: str, context: Context) -> list[Line]:
    """All but the first `kept` are of this `kind`."""
    vertices, lines = boxes.vertices(), list[Line]()
    for index in range(len(boxes)):
        label = f"{context.class_name(boxes.classes[index])}, {boxes.scores[index]:.0%}"
        canvas.outline("kept" if index < kept else kind, vertices[index], label)
        if index >= kept:
            lines.append(Line(label, kind, f"{_SIGNS[kind]}{len(lines) + 1}"))
        if 0 < len(lines) <= MOST_LINES:
            canvas.badge(kind, lines[-1].badge, vertices[index, vertices[index].sum(1).argmin()])
    return [Line(f"{len(boxes)} box{'es' * (len(boxes) != 1)}"), *bounded(lines)]


def _seen(points: Array) -> Array:
    return np.where(points[..., 2:] >= _SEEN, points[..., :2], np.nan)


def _moves(before: Array, after: Array) -> list[str]:
    distances = np.linalg.norm(after - before, axis=-1)[~np.isnan(before).any(-1)]
    is_lost = np.isnan(distances)
    notes = [f"{is_lost.sum()} of {is_lost.size} key points are lost"] if is_lost.any() else []
    if not is_lost.all():
        notes.append(f"key points moved by {distances[~is_lost].mean():.1f} pixels on average")
    return notes


def _painted(masks: Array, numbers: Array) -> Array:
    """Return 0 for the background, and else a number for each mask. A lower one lies on top."""
    painted = np.zeros(masks.shape[1:], np.uint8)
    for index in np.argsort(-numbers):
        painted[masks[index]] = numbers[index] % 255 + 1
    return painted
