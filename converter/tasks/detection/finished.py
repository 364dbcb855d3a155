"""Finding the boxes, classes and scores among outputs that a detector has already chosen."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.rows import (
    MOST,
    Layout,
    Rows,
    are_corners,
    are_whole,
    image_count,
    in_pixels,
    is_ranked,
    numbers,
    ultralytics_columns,
)
from onnxq.tasks.probe import Probe, Run, is_unit

# How tables begin: with the box, the score, the class, the image's number or something else.
_ORDERS = (
    *("bbbbsc", "ibbbbcs", "ibbbbsc", "icsbbbb", "csbbbb", "bbbbcs", "bbbb-sc"),
    *("bbbbs", "bbbb-s", "bbbb"),
)
_USUAL_WIDTH = 7


@dataclass(frozen=True)
class _Parts:
    table: str
    order: str
    beside: dict[str, str]
    """The outputs that hold what the table lacks, by its letter. `n` counts each image's rows."""

    def rows(self, run: Run) -> Rows:
        table = np.asarray(run.outputs[self.table], np.float32)
        table = table.reshape(-1, table.shape[-1]) if "i" in self.order else table
        parts: dict[str, Array]
        parts = {x: table[..., self.order.index(x)] for x in "sci" if x in self.order}
        parts |= {x: run.outputs[name] for x, name in self.beside.items()}
        if "n" in parts:
            parts["i"] = np.searchsorted(parts.pop("n").cumsum(), range(len(table)), "right")
        parts = {x: np.resize(values, table.shape[:-1]) for x, values in parts.items()}
        whole = {x: np.rint(np.nan_to_num(parts[x])).astype(int) for x in "ci" if x in parts}
        letters = np.array([*self.order.ljust(table.shape[-1], "-")])
        boxes, rest = table[..., letters == "b"], table[..., letters == "-"]
        return Rows(boxes, parts["s"][..., None], rest, whole.get("c"), whole.get("i"))


def finished(probe: Probe, is_named: bool) -> Layout | None:
    """Boxes, scores and classes, as outputs of their own or as columns of a table."""
    tables = [name for name, x in probe.floats.items() if x.ndim > 2 or _is_list(probe, name)]
    for order, name in product(_ORDERS, tables):
        for parts in _candidates(probe, name, order):
            if layout := _layout(probe, parts, is_named):
                return layout
    return None


def _candidates(probe: Probe, name: str, order: str) -> Iterator[_Parts]:
    """Yield the ways to read a table in which each part has values of its kind."""
    *first, width = probe.floats[name].shape
    widest = 5 if order == "bbbb" else len(order) if "i" in order else width
    # Caffe's list has the shape [1, 1, rows, 7].
    if not len(order) <= width <= widest or first[:-2] not in ([], [1] * ("i" in order)):
        return
    if order == "bbbbsc" and _is_told(probe, width):
        yield _Parts(name, order, {})
    columns = {
        x: np.concatenate([run.outputs[name][..., order.index(x)].ravel() for run in probe.runs])
        for x in re.findall("[sci]", order)
    }
    if not all(_may_be(probe, x, values) for x, values in columns.items()):
        return
    others = [x for x in numbers(probe) if x != name and _has_a_value_a_row(probe, x, name)]
    # Of a model with one class, the classes pass for scores too, and for the images' numbers.
    others.sort(key=lambda x: (are_whole(probe.values(x)), -float(probe.values(x).max(initial=0))))
    beside: dict[str, str] = {}
    for letter in (x for x in "sci"[: 2 + (len(first) == 1)] if x not in order):
        left = (x for x in others if x not in beside.values())
        if found := next((x for x in left if _may_be(probe, letter, probe.values(x))), None):
            beside[letter] = found
    if len(first) == 1 and "i" not in (*order, *beside):
        counts = (x for x in numbers(probe) if _counts_rows(probe, x, name))
        beside.update(zip("n", counts, strict=False))
    if "s" in (*order, *beside):
        yield _Parts(name, order, beside)


def _layout(probe: Probe, parts: _Parts, is_named: bool) -> Layout | None:
    """A lone table must prove that it holds boxes, and a wide one all the more."""
    rows, width = [*map(parts.rows, probe.runs)], probe.floats[parts.table].shape[-1]
    scores = [x.scores[..., 0] for x in rows]
    boxes = np.concatenate([x.boxes[x.scores[..., 0] > 0] for x in rows])
    has_classes, has_corners = rows[0].classes is not None, are_corners(boxes)
    if _is_told(probe, width):
        is_proven = True
        has_corners = probe.card.metadata["task"] != "obb" and in_pixels(boxes)
    elif not (has_corners or np.mean(boxes[:, 2:] >= 0) > MOST):
        is_proven = False
    elif has_classes:
        is_plain = width <= _USUAL_WIDTH or (len(boxes) > 0 and in_pixels(boxes))
        is_proven = is_named or is_plain or is_ranked(scores)
    elif "s" in parts.beside:
        is_proven = has_corners and any(x.shape[-1] != 1 for x in scores)
    else:
        is_proven = (is_named or is_ranked(scores)) and width <= _USUAL_WIDTH
    reads = (parts.table, *parts.beside.values())
    # Boxes with no classes may as well be a one-class model's, before suppression.
    return Layout(reads, parts.rows, has_corners, not has_classes) if is_proven else None


def _is_list(probe: Probe, name: str) -> bool:
    """One row for each image holds something else, such as the scores of its boxes."""
    is_by_image = all(run.outputs[name].shape[:1] == (image_count(run),) for run in probe.runs)
    return probe.floats[name].ndim == 2 and (name in probe.free or not is_by_image)


def _is_told(probe: Probe, width: int) -> bool:
    args = probe.card.literal("args")
    is_finished = probe.card.literal("end2end") or (isinstance(args, dict) and args.get("nms"))
    return bool(is_finished) and ultralytics_columns(probe) == width - 6


def _may_be(probe: Probe, letter: str, values: Array) -> bool:
    """Rows that only fill a table hold 0 or -1."""
    if letter == "s":
        is_flags = values.max(initial=0) > 0.5 and np.isin(values, (-1, 0, 1)).all()
        return values.dtype.kind == "f" and is_unit(values[values != -1]) and not is_flags
    images = max(image_count(run) + run.batch.padding for run in probe.runs)
    return are_whole(values) and (letter == "c" or values.max(initial=0) < images - 0.5)


def _has_a_value_a_row(probe: Probe, name: str, table: str) -> bool:
    pairs = ((run.outputs[name].shape, run.outputs[table].shape[:-1]) for run in probe.runs)
    return all(shape in (rows, (*rows, 1)) for shape, rows in pairs)


def _counts_rows(probe: Probe, name: str, table: str) -> bool:
    return all(
        run.outputs[name].size == image_count(run)
        and run.outputs[name].sum() == len(run.outputs[table])
        for run in probe.runs
    )
