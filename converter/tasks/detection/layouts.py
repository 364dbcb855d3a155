"""The ways in which detectors lay out their outputs.

Each function returns its layout if the outputs have its shapes and, unless the user has named
it, values that no other layout gives.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.finished import finished
from onnxq.tasks.detection.rows import (
    MOST,
    Layout,
    Rows,
    are_corners,
    image_size,
    in_pixels,
    is_ranked,
    ultralytics_columns,
)
from onnxq.tasks.probe import Probe, Run, is_named_like, is_unit

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))
# The most that a score is on the background.
_FAINT = 0.05


def _yolox(probe: Probe, is_named: bool) -> Layout | None:
    """[rows, cells, 5 + classes]: offsets in the cell, log sizes, objectness and classes."""
    for name, rows in _tables(probe, cells_last=False):
        if rows.shape[1] < 6 or not _is_grid(probe, len(rows)):
            continue
        end = _end_of_scores(probe, name, cells_last=False)
        are_shares = np.mean((rows[:, :4] >= 0) & (rows[:, :4] <= 1)) > MOST
        if is_named or (end > 5 and not (are_shares or in_pixels(rows[:, :2]))):
            return Layout((name,), partial(_yolox_rows, name, end if end > 5 else rows.shape[1]))
    return None


def _yolox_rows(name: str, end: int, run: Run) -> Rows:
    table = np.asarray(run.outputs[name], np.float32)
    if (cells := _cells(table.shape[1], *image_size(run))) is None:
        table, cells = table[:, :0], np.zeros((0, 3))
    centres = (table[..., :2] + cells[:, :2]) * cells[:, 2:]
    sizes = np.exp(np.minimum(table[..., 2:4], 20)) * cells[:, 2:]
    scores = table[..., 4:5] * table[..., 5:end]
    return Rows(np.concatenate([centres, sizes], -1), scores, table[..., end:])


def _ultralytics(probe: Probe) -> Layout | None:
    """The raw head whose width the metadata gives. That outlives changes to a graph."""
    end, extra = 4 + len(probe.card.classes), ultralytics_columns(probe)
    for name, rows in _tables(probe, cells_last=True):
        if rows.shape[1] - end == extra and end > 4 and is_unit(rows[:, 4:end]):
            return Layout((name,), partial(_plain_rows, name, end, cells_last=True))
    return None


def _yolo(probe: Probe, is_named: bool, *, has_objectness: bool) -> Layout | None:
    """Centres and sizes, then objectness (YOLOv5) or not (YOLOv8, cells last), then classes."""
    if not has_objectness and (told := _ultralytics(probe)):
        return told
    for cells_last in (not has_objectness, has_objectness):
        for name, rows in _tables(probe, cells_last):
            if not 5 + has_objectness <= rows.shape[1] < len(rows):
                continue
            end = _end_of_scores(probe, name, cells_last)
            has_scores, has_anchors = end > 4 + has_objectness, _is_grid(probe, len(rows) / 3)
            if not is_named:
                # Beside objectness, class scores need not fall on the background. Alone they must.
                is_gated = end > 5 and (has_anchors or np.median(rows[:, 5:end].max(1)) > _FAINT)
                is_usual = has_objectness == (is_gated and not cells_last)
                is_grid = has_anchors or _is_grid(probe, len(rows))
                is_raw = rows[:, 2:4].min() >= 0 and not is_ranked([rows[:, 4]])
                if not (has_scores and is_usual and is_grid and is_raw):
                    continue
            end = end if has_scores else rows.shape[1]
            read = partial(_plain_rows, name, end, cells_last=cells_last, is_gated=has_objectness)
            return Layout((name,), read)
    return None


def _rtdetr(probe: Probe, is_named: bool) -> Layout | None:
    """[rows, queries, 4 + classes]: centres and sizes as shares, then class scores."""
    for name, rows in _tables(probe, cells_last=False):
        if rows.shape[1] < 5:
            continue
        are_spread = (abs(np.median(rows[:, :2], 0) - 0.5) < 0.3).all() and rows[:, 2:4].min() > 0
        is_sparse = np.median(rows[:, 4:]) < np.median(rows[:, :2]) / 4
        is_told = rows.shape[1] - 4 == len(probe.card.classes) and ultralytics_columns(probe) == 0
        if is_named or (probe.is_unit(name) and (is_told or (are_spread and is_sparse))):
            read = partial(_plain_rows, name, rows.shape[1], cells_last=False)
            return Layout((name,), read, needs_suppression=False)
    return None


def _plain_rows(name: str, end: int, run: Run, *, cells_last: bool, is_gated: bool = False) -> Rows:
    table = np.asarray(run.outputs[name], np.float32)
    table = table.swapaxes(1, 2) if cells_last else table
    scores = table[..., 4:5] * table[..., 5:end] if is_gated else table[..., 4:end]
    return Rows(table[..., :4], scores, table[..., end:])


def _ssd(probe: Probe, is_named: bool) -> Layout | None:
    """Corners beside scores. If those add up to 1, class 0 is the background."""
    for boxes, scores in _boxes_beside_scores(probe):
        if is_named or (probe.is_unit(scores) and are_corners(probe.floats[boxes])):
            break
    else:
        return None
    first = probe.floats[scores]
    is_soft = first.shape[-1] > 1 and np.allclose(first.sum(-1), 1, atol=0.02)

    def rows(run: Run) -> Rows:
        probs = run.outputs[scores].astype(np.float32)
        probs[..., : int(is_soft)] = 0
        return Rows(run.outputs[boxes].reshape(*probs.shape[:2], 4), probs)

    return Layout((boxes, scores), rows, has_corners=True)


def _detr(probe: Probe, is_named: bool) -> Layout | None:
    """Centres and sizes as shares, beside logits. A last class that most pick is no object."""
    for boxes, logits in _boxes_beside_scores(probe):
        are_centres = probe.is_unit(boxes) and not are_corners(probe.floats[boxes])
        if is_named or (are_centres and not probe.is_unit(logits)):
            break
    else:
        return None
    seen = np.concatenate([run.outputs[logits][0] for run in probe.runs])
    # Under a sigmoid, a class that was this high in most queries would be found everywhere.
    is_void = (seen.argmax(1) == seen.shape[1] - 1) & (seen[:, -1] > -1)
    has_void = seen.shape[1] > 1 and is_void.mean() > 0.5

    def rows(run: Run) -> Rows:
        odds = np.exp(np.minimum(run.outputs[logits].astype(np.float64), 200))
        probs = (odds / odds.sum(-1, keepdims=True))[..., :-1] if has_void else odds / (1 + odds)
        return Rows(run.outputs[boxes].reshape(*probs.shape[:2], 4), probs)

    return Layout((boxes, logits), rows, needs_suppression=False)


LAYOUTS: dict[str, Callable[[Probe, bool], Layout | None]] = {
    "yolox": _yolox,
    "yolov5": partial(_yolo, has_objectness=True),
    "yolov8": partial(_yolo, has_objectness=False),
    "suppressed": finished,
    "ssd": _ssd,
    "detr": _detr,
    "rtdetr": _rtdetr,
}


def may_be_boxes(probe: Probe) -> bool:
    """Tell whether an image model's outputs look like a detector's, in whatever layout."""
    if probe.first.image_shape is None:
        return False
    for name, output in probe.floats.items():
        is_table = output.ndim == 3 or (output.ndim == 2 and name in probe.free)
        counts = (size / anchors for size in output.shape[1:3] for anchors in (1, 3))
        is_grid = any(_is_grid(probe, count) for count in counts)
        if is_named_like(name, "box|anchor") or (
            is_table and (is_grid or 4 <= output.shape[-1] <= 7)
        ):
            return True
    return False


def _tables(probe: Probe, cells_last: bool) -> Iterator[tuple[str, Array]]:
    """Yield each output that may hold both boxes and scores, and its first image's rows."""
    scores = {name for _, name in _boxes_beside_scores(probe) if probe.is_unit(name)}
    names = (name for name, x in probe.floats.items() if x.ndim == 3 and x.size)
    for name in sorted(names, key=lambda name: is_unit(probe.floats[name])):
        if name not in scores:
            rows = probe.floats[name][0].astype(np.float32)
            yield name, rows.T if cells_last else rows


def _end_of_scores(probe: Probe, name: str, cells_last: bool) -> int:
    """Mask coefficients, key points or an angle follow the scores, and leave their range."""
    tables = (run.outputs[name] for run in probe.runs)
    extremes = [f(x, (0, 1 + cells_last)) for x in tables if x.size for f in (np.min, np.max)]
    if len({len(x) for x in extremes}) > 1:
        return 0
    return 4 + [*map(is_unit, np.transpose(extremes)[4:]), False].index(False)


def _boxes_beside_scores(probe: Probe) -> list[tuple[str, str]]:
    """Return the likeliest pair first. A pyramid of heads has several sizes, and no layout."""
    tables = {name: x for name, x in probe.floats.items() if x.ndim >= 3 and x.size}
    pairs = [
        (boxes, scores)
        for boxes, scores in permutations(tables, 2)
        if tables[boxes].shape[2:] in ((4,), (1, 4))
        and tables[scores].shape[:-1] == tables[boxes].shape[:2]
    ]

    def rank(pair: tuple[str, str]) -> tuple[int, ...]:
        boxes, scores = pair
        names = is_named_like(boxes, "box"), is_named_like(scores, "logit|score|conf|class")
        return not names[0], not are_corners(tables[boxes]), not names[1], tables[scores].shape[-1]

    return sorted(pairs, key=rank) if len({tables[x].shape[1] for x, _ in pairs}) == 1 else []


def _is_grid(probe: Probe, count: float) -> bool:
    return _cells(count, *image_size(probe.first)) is not None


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
