"""YOLO label files: a row for each object, with its class and then a box or a polygon."""

import re

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError

_MAX_BYTES = 2**24
_MAX_CLASS = 2**31
# Tools write boxes that reach a little past the edge. Pixels would be far larger.
_MARGIN = 0.25


def read_yolo(file: Location | None) -> Boxes:
    """Return boxes whose corners run from 0 to 1. An image with no file has no objects."""
    rows = []
    if file is not None:
        text = read_bytes(file, "the label file", _MAX_BYTES).decode("utf-8-sig", "replace")
        lines = enumerate(text.splitlines(), 1)
        rows = [
            _row(words, f"{shown(file)}, line {number}")
            for number, line in lines
            if (words := _words(line))
        ]
    table = np.array(rows, float).reshape(-1, 5)
    return Boxes(table[:, 1:], table[:, 0].astype(np.int64), np.ones(len(table), np.float32))


def _words(line: str) -> list[str]:
    line = line.partition("#")[0].replace('"', "")
    words = re.findall(r"[^\s;|]+", line)
    if len(words) >= 5:  # Commas are then decimal ones, or end a word.
        return [word.rstrip(",").replace(",", ".") for word in words]
    return re.findall(r"[^\s;|,]+", line)


def _row(words: list[str], where: str) -> list[float]:
    """Return the class and the corners."""

    def refusal(problem: str) -> OnnxqError:
        return OnnxqError(
            f"{where}: {problem}. A YOLO row is a class number, then the centre's x and y, the "
            "width and the height, or else a polygon's points, all from 0 to 1: 3 0.5 0.5 0.2 0.1. "
            "Mend or remove the row."
        )

    if "\0" in "".join(words) or "\ufffd" in "".join(words):
        raise OnnxqError(f"{where} is not UTF-8 text. Save the file as UTF-8.")
    try:
        label, *numbers = map(float, words)
    except ValueError:
        raise refusal(f"{' '.join(words)!r:.80} is not a row of numbers") from None
    if len(numbers) < 4 or len(numbers) % 2:
        raise refusal(f"there are {len(words)} values")
    if not (label.is_integer() and 0 <= label < _MAX_CLASS):
        raise refusal(f"the class is {words[0]:.20}")
    if strays := [x for x in numbers if not -_MARGIN <= x <= 1 + _MARGIN]:
        raise refusal(f"{strays[0]:g} is not a share of the image's side")
    if len(numbers) > 4:
        xs, ys = numbers[::2], numbers[1::2]
        return [label, min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = numbers
    if min(width, height) < 0:
        raise refusal("the box has a negative size")
    return [label, x - width / 2, y - height / 2, x + width / 2, y + height / 2]
