"""YOLO label files: a row for each object, with its class and then a box or a polygon.

Nothing in a row says whether its numbers are a polygon, or a box and key points. So a file is read
in each layout that it could have, and the task takes the one that fits over the whole set.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxq.data.boxes import Boxes, stacked_points
from onnxq.data.outlines import Outline
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_MAX_BYTES = 2**24
_MAX_CLASS = 2**31
# Tools write boxes that reach a little past the edge. Pixels would be far larger.
_MARGIN = 0.25
_BOX_FIRST = "boxes and then key points"


class _Object(NamedTuple):
    corners: list[float]
    points: Array = np.zeros((0, 3))
    outline: Outline | None = None


def read_yolo(file: Location | None) -> Boxes:
    """Return boxes whose corners run from 0 to 1. An image with no file has no objects."""
    tables: dict[str, list[_Object]] = {layout: [] for layout in _LAYOUTS}
    classes: list[float] = []
    refusals: dict[str, str] = {}
    content = b"" if file is None else read_bytes(file, "the label file", _MAX_BYTES)
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if not (words := _words(line)):
            continue
        where = f"{shown(file or '')}, line {number}"
        label, *numbers = _numbers(words, where)
        classes.append(label)
        for layout in [*tables]:
            try:
                tables[layout].append(_LAYOUTS[layout](numbers))
            except ValueError as problem:
                refusals[layout] = _refusal(where, problem)
                del tables[layout]
        if not tables:
            raise OnnxqError(refusals[_BOX_FIRST])
    layouts = {
        layout: Boxes(
            np.array([x.corners for x in objects], float).reshape(-1, 4),
            np.array(classes, np.int64),
            np.ones(len(objects), np.float32),
            points=stacked_points([x.points for x in objects]),
            outlines=np.fromiter((x.outline for x in objects), object),
        )
        for layout, objects in tables.items()
    }
    return replace(next(iter(layouts.values())), layouts=layouts, refusals=refusals)


def _words(line: str) -> list[str]:
    line = line.partition("#")[0].replace('"', "")
    words = re.findall(r"[^\s;|]+", line)
    if len(words) >= 5:  # Commas are then decimal ones, or end a word.
        return [word.rstrip(",").replace(",", ".") for word in words]
    return re.findall(r"[^\s;|,]+", line)


def _numbers(words: list[str], where: str) -> list[float]:
    if "\0" in "".join(words) or "\ufffd" in "".join(words):
        raise OnnxqError(f"{where} is not UTF-8 text. Save the file as UTF-8.")
    try:
        numbers = [*map(float, words)]
    except ValueError:
        problem = f"{' '.join(words)!r:.80} is not a row of numbers"
        raise OnnxqError(_refusal(where, problem)) from None
    if len(numbers) < 5:
        raise OnnxqError(_refusal(where, f"there are {len(words)} values"))
    if not (numbers[0].is_integer() and 0 <= numbers[0] < _MAX_CLASS):
        raise OnnxqError(_refusal(where, f"the class is {words[0]:.20}"))
    return numbers


def _refusal(where: str, problem: object) -> str:
    return (
        f"{where}: {problem}. A YOLO row is a class number, then the centre's x and y, the width, "
        "the height and any key points, or else a polygon's points, all from 0 to 1: "
        "3 0.5 0.5 0.2 0.1. Mend or remove the row."
    )


def _polygon(numbers: list[float]) -> _Object:
    """An oriented box is one too. A confidence may follow, and plain boxes lie among them."""
    if len(numbers) < 6:
        return _box_first(numbers)
    points = np.reshape(_shares(numbers)[: len(numbers) // 2 * 2], (-1, 2))
    return _Object([*points.min(0), *points.max(0)], outline=Outline((points,)))


def _box_first(numbers: list[float], depth: int = 3) -> _Object:
    """A confidence may follow, or key points, which may lie anywhere. An angle is refused."""
    x, y, width, height, *_ = _shares(numbers if len(numbers) < 6 else numbers[:4])
    if min(width, height) < 0:
        raise ValueError("the box has a negative size")
    points = np.reshape(numbers[4 : len(numbers) - (len(numbers) - 4) % depth], (-1, depth))
    if depth == 2:  # A point that is not labelled lies at the origin, or before it.
        points = np.c_[points, (points.min(1) >= 0) & (points.max(1) > 0)]
    return _Object([x - width / 2, y - height / 2, x + width / 2, y + height / 2], points)


def _confidence_first(numbers: list[float]) -> _Object:
    if len(numbers) != 5:
        raise ValueError(f"there are {len(numbers) + 1} values")
    return _box_first([*numbers[1:], numbers[0]])


def _shares(numbers: list[float]) -> list[float]:
    if strays := [x for x in numbers if not -_MARGIN <= x <= 1 + _MARGIN]:
        raise ValueError(f"{strays[0]:g} is not a share of the image's side")
    return numbers


_LAYOUTS: dict[str, Callable[[list[float]], _Object]] = {
    "boxes or polygons": _polygon,
    _BOX_FIRST: _box_first,
    f"{_BOX_FIRST} of two numbers": partial(_box_first, depth=2),
    "a confidence and then a box": _confidence_first,
}
