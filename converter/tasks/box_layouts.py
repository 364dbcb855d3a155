"""The ways in which detectors lay out their outputs.

Each function returns its layout if the outputs have its shapes and, unless the user has named
it, values that no other layout gives.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations, takewhile

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.finished_boxes import finished_parts
from onnxq.tasks.overlap import ranked, suppressed
from onnxq.tasks.probe import Outputs, Probe, is_named_like, is_unit

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))
# Boxes that are shares of the image overhang it a little.
_LARGEST_SHARE = 4.0
_MOST = 0.95


@dataclass(frozen=True)
class Layout:
    reads: tuple[str, ...]
    decode: Callable[[Outputs, int, int], list[Boxes]]
    """It takes the image's height and width too."""


def _yolox(probe: Probe, is_named: bool) -> Layout | None:
    """[rows, cells, 5 + classes]: offsets in the cell, log sizes, objectness and classes."""
    name, rows = _sole_table(probe, cells_last=False)
    if rows is None or rows.shape[1] < 6 or _cells(len(rows), *_size(probe)) is None:
        return None
    are_shares = np.mean((rows[:, :4] >= 0) & (rows[:, :4] <= 1)) > _MOST
    is_raw = not (are_shares or _in_pixels(rows[:, :2])) and is_unit(rows[:, 4:])

    def decode(outputs: Outputs, height: int, width: int) -> list[Boxes]:
        table = outputs[name].astype(np.float32)
        if (cells := _cells(table.shape[1], height, width)) is None:
            return [_best_classes(row[:0, :4], row[:0, 5:]) for row in table]
        centres = (table[..., :2] + cells[:, :2]) * cells[:, 2:]
        sizes = np.exp(np.minimum(table[..., 2:4], 20)) * cells[:, 2:]
        corners = _corners(np.concatenate([centres, sizes], -1))
        return list(map(_best_classes, corners, table[..., 4:5] * table[..., 5:]))

    return Layout((name,), decode) if is_named or is_raw else None


def _yolo(probe: Probe, is_named: bool, *, has_objectness: bool) -> Layout | None:
    """Centres and sizes, then objectness (YOLOv5) or not (YOLOv8, cells last), then classes."""
    for cells_last in (not has_objectness, has_objectness):
        name, rows = _sole_table(probe, cells_last)
        if rows is None or not 5 + has_objectness <= rows.shape[1] < len(rows):
            continue
        # Mask coefficients and key points follow the scores.
        end = 4 + sum(1 for _ in takewhile(is_unit, rows.T[4:]))
        if end <= 4 + has_objectness:
            if not is_named:
                continue
            end = rows.shape[1]
        rows = rows[:, :end]
        counts = (len(rows), len(rows) / 3) if has_objectness else (len(rows),)
        is_grid = any(_cells(count, *_size(probe)) is not None for count in counts)
        # Beside objectness, class scores need not fall on the background. Alone they must.
        seems_gated = rows.shape[1] > 5 and np.median(rows[:, 5:].max(1)) > 0.05
        is_usual = has_objectness == (not cells_last and (seems_gated or _has_anchors(rows, probe)))
        if is_named or (is_grid and is_usual and rows[:, 2:4].min() >= 0):
            break
    else:
        return None
    in_pixels = _in_pixels(rows[:, :2])

    def decode(outputs: Outputs, height: int, width: int) -> list[Boxes]:
        table = outputs[name].astype(np.float32)
        table = (table.swapaxes(1, 2) if cells_last else table)[..., :end]
        scores = table[..., 4:5] * table[..., 5:] if has_objectness else table[..., 4:]
        corners = _corners(table[..., :4]) * (1 if in_pixels else [width, height] * 2)
        return list(map(_best_classes, corners, scores))

    return Layout((name,), decode)


def _ssd(probe: Probe, is_named: bool) -> Layout | None:
    """Corners beside scores. If those add up to 1, class 0 is the background."""
    boxes, scores = _boxes_beside_scores(probe)
    if not scores or not (is_named or (probe.is_unit(scores) and _are_corners(probe, boxes))):
        return None
    first = probe.floats[scores]
    is_soft = first.shape[-1] > 1 and np.allclose(first.sum(-1), 1, atol=0.02)
    in_pixels = _in_pixels(probe.values(boxes))

    def decode(outputs: Outputs, height: int, width: int) -> list[Boxes]:
        probs = outputs[scores].astype(np.float32)
        probs[..., : int(is_soft)] = 0
        corners = outputs[boxes].reshape(*probs.shape[:2], 4).astype(np.float32)
        return list(map(_best_classes, corners * (1 if in_pixels else [width, height] * 2), probs))

    return Layout((boxes, scores), decode)


def _detr(probe: Probe, is_named: bool) -> Layout | None:
    """Centres and sizes as shares, beside logits. A last class that most pick is no object."""
    boxes, logits = _boxes_beside_scores(probe)
    if not logits:
        return None
    is_like = probe.is_unit(boxes) and not probe.is_unit(logits) and not _are_corners(probe, boxes)
    rows = np.concatenate([run.outputs[logits][0] for run in probe.runs])
    # Under a sigmoid, a class that was this high in most queries would be found everywhere.
    is_void = (rows.argmax(1) == rows.shape[1] - 1) & (rows[:, -1] > -1)
    has_void = rows.shape[1] > 1 and is_void.mean() > 0.5

    def decode(outputs: Outputs, height: int, width: int) -> list[Boxes]:
        odds = np.exp(np.minimum(outputs[logits].astype(np.float64), 200))
        probs = (odds / odds.sum(-1, keepdims=True))[..., :-1] if has_void else odds / (1 + odds)
        corners = _corners(outputs[boxes].reshape(*probs.shape[:2], 4)) * ([width, height] * 2)
        return list(map(ranked, map(Boxes, corners, probs.argmax(2), probs.max(2))))

    return Layout((boxes, logits), decode) if is_named or is_like else None


def _suppressed(probe: Probe, is_named: bool) -> Layout | None:
    """Finished corners, scores and classes, as outputs of their own or as columns of a table."""
    fullest = max(probe.runs, key=lambda run: sum(map(np.size, _arrays(run.outputs).values())))
    if not (parts := next(finished_parts(_arrays(fullest.outputs)), None)):
        return None
    in_pixels = _in_pixels(np.concatenate([parts.of(run.outputs)[0].ravel() for run in probe.runs]))

    def decode(outputs: Outputs, height: int, width: int) -> list[Boxes]:
        corners, classes, scores = parts.of(outputs)
        if scores.ndim == 1:  # Of one image.
            corners, classes, scores = corners[None], classes[None], scores[None]
        corners = corners * (1 if in_pixels else np.array([width, height] * 2))
        # Boxes with no classes may as well be a one-class model's, before suppression.
        finish = ranked if parts.classes else suppressed
        return list(map(finish, map(Boxes, corners, np.nan_to_num(classes).astype(int), scores)))

    return Layout(parts.reads, decode)


LAYOUTS: dict[str, Callable[[Probe, bool], Layout | None]] = {
    "yolox": _yolox,
    "yolov5": partial(_yolo, has_objectness=True),
    "yolov8": partial(_yolo, has_objectness=False),
    "suppressed": _suppressed,
    "ssd": _ssd,
    "detr": _detr,
}


def may_be_boxes(probe: Probe) -> bool:
    """Tell whether an image model's outputs look like a detector's, in whatever layout."""
    if probe.first.image_shape is None:
        return False
    for name, output in probe.floats.items():
        is_table = output.ndim == 3 or (output.ndim == 2 and name in probe.free)
        counts = (size / anchors for size in output.shape[1:3] for anchors in (1, 3))
        is_grid = any(_cells(count, *_size(probe)) is not None for count in counts)
        if is_named_like(name, "box|anchor") or (
            is_table and (is_grid or 4 <= output.shape[-1] <= 7)
        ):
            return True
    return False


def _size(probe: Probe) -> tuple[int, int]:
    assert probe.first.image_shape is not None
    return probe.first.image_shape[1:]


def _arrays(outputs: Outputs) -> dict[str, Array]:
    return {name: x for name, x in outputs.items() if is_array(x, "fiu")}


def _sole_table(probe: Probe, cells_last: bool) -> tuple[str, Array | None]:
    """Return the one output with three axes, and its first image as [cells, columns]."""
    names = [name for name, x in probe.floats.items() if x.ndim == 3 and x.size]
    if len(names) != 1:
        return "", None
    rows = probe.floats[names[0]][0].astype(np.float32)
    return names[0], rows.T if cells_last else rows


def _boxes_beside_scores(probe: Probe) -> tuple[str, str]:
    tables = {name: x for name, x in probe.floats.items() if x.ndim >= 3 and x.size}
    pairs = [
        (boxes, scores)
        for boxes, scores in permutations(tables, 2)
        if tables[boxes].shape[2:] in ((4,), (1, 4))
        and tables[scores].shape[:-1] == tables[boxes].shape[:2]
    ]
    # With four classes the shapes are alike. A pyramid of heads has several pairs, and no layout.
    pairs.sort(key=lambda pair: ("box" not in pair[0].lower(), not _are_corners(probe, pair[0])))
    return pairs[0] if pairs and len({frozenset(pair) for pair in pairs}) == 1 else ("", "")


def _cells(count: float, height: int, width: int) -> Array | None:
    """Return the x, y and stride of each cell, if some pyramid over the image has so many."""
    for strides in _STRIDES:
        grids = [(-(-height // stride), -(-width // stride), stride) for stride in strides]
        if sum(rows * columns for rows, columns, _ in grids) == count:
            levels = [
                np.mgrid[:y, :x, stride : stride + 1].reshape(3, -1) for y, x, stride in grids
            ]
            return np.concatenate(levels, 1)[[1, 0, 2]].T.astype(np.float32)
    return None


def _has_anchors(rows: Array, probe: Probe) -> bool:
    return _cells(len(rows) / 3, *_size(probe)) is not None


def _in_pixels(coordinates: Array) -> bool:
    return not coordinates.size or bool(np.quantile(coordinates, _MOST) > _LARGEST_SHARE)


def _are_corners(probe: Probe, name: str) -> bool:
    corners = probe.floats[name].reshape(-1, 4)
    return bool(np.mean(corners[:, 2:] >= corners[:, :2]) > _MOST)


def _corners(boxes: Array) -> Array:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def _best_classes(corners: Array, scores: Array) -> Boxes:
    return suppressed(Boxes(corners, scores.argmax(1), scores.max(1, initial=0)))
