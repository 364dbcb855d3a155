"""Mean IoU against masks, whose values are given their classes once all of them are known."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.label_fit import LEAST_SKILL, REMEDY, Meetings, other_order
from onnxq.tasks.mask_values import VOID, Areas, Reading, ious, reading_of
from onnxq.tasks.task import LabelMeter

MOST_CLASSES = 256
_LARGEST_VALUE = 2**16 - 1
_THUMBNAIL = (32, 32)
_TURNS = (
    *("as they are", "turned left", "turned by half", "turned right"),
    *("transposed", "flipped upside down", "transposed and turned by half", "mirrored"),
)


@dataclass(frozen=True)
class Mask:
    classes: Array
    """[height, width]"""
    scores: Array | None = None
    """[classes, height, width], unless the model gives only its choice."""


class MeanIoU(LabelMeter):
    def __init__(self, classes: int | None) -> None:
        """`classes` is None if the model gives only its choice, of nobody knows how many."""
        self._classes, self._width = classes, classes or MOST_CLASSES
        self._expected: Areas = defaultdict(partial(np.zeros, self._width))
        self._actual: Areas = defaultdict(partial(np.zeros, self._width))
        self._meetings: Meetings = Counter()
        self._strays = np.zeros(len(_TURNS))
        self._most_tones = 0
        """The values beside 0 in one mask."""

    def add(self, expected: Sequence[Mask], actual: Sequence[Mask], labels: Array) -> None:
        if labels.dtype.kind == "O" or labels.ndim < 3:
            return  # They are boxes, or the classes of whole images.
        for original, mask, truth in zip(
            expected, actual, _masks(labels, len(actual)), strict=True
        ):
            counted = truth >= 0
            pixels = truth[counted].astype(np.intp)
            is_present = np.bincount(pixels) > 0
            values = np.flatnonzero(is_present).tolist()
            starts = (is_present.cumsum() - 1)[pixels] * self._width
            for answer, areas in ((mask.classes, self._actual), (original.classes, self._expected)):
                cells = starts + resized(answer, truth.shape)[counted]
                table = np.bincount(cells, minlength=len(values) * self._width)
                table = table.reshape(-1, self._width)
                for value, row in zip(values, table, strict=True):
                    areas[value] += row
            # A region meets the original's if their IoU is over a half, as in panoptic quality.
            met = np.argwhere(3 * table > table.sum(0) + table.sum(1, keepdims=True)).tolist()
            self._meetings.update((values[row], kind) for row, kind in met)
            self._strays += _strays(truth, original.classes)
            self._most_tones = max(self._most_tones, int(is_present[1:].sum()))

    def result(self) -> dict[str, float]:
        reading = self._reading
        found = ious(reading.confusion(self._actual)) if reading else np.zeros(0)
        return {"miou": 100 * float(np.mean(found))} if len(found) else {}

    def assumption(self) -> str:
        return reading.words if (reading := self._reading) else ""

    def doubt(self) -> str:
        if not (reading := self._reading) or not (table := reading.confusion(self._expected)).any():
            return ""
        if 2 * self._strays.min() + _THUMBNAIL[0] < self._strays[0]:
            return (
                f"The masks fit the original's better when they are {_TURNS[self._strays.argmin()]}"
                ". Save them as their images lie."
            )
        guessed = np.outer(table.sum(1), table.sum(0)) / table.sum()
        reached, chance = (float(ious(x).mean()) for x in (table, guessed))
        if reached - chance >= LEAST_SKILL * (1 - chance):
            return ""
        return (
            f"The original has an mIoU of {reached:.1%} on the masks, where guessing gets "
            f"{chance:.1%}. {REMEDY}"
        )

    @cached_property
    def _reading(self) -> Reading | None:
        if not self._expected:
            return None
        reading = reading_of(self._expected, self._classes, are_two_tone=self._most_tones <= 1)
        meetings = Counter(
            {x: n for x, n in self._meetings.items() if x[0] != VOID or VOID in reading.classes}
        )
        if other := other_order(meetings, reading.classes):
            raise OnnxqError(f"The masks cannot be scored. {other}")
        return reading


def resized(mask: Array, shape: Sequence[int]) -> Array:
    """Return the mask at another size, by the nearest pixel."""
    sides = zip(mask.shape, shape, strict=True)
    picks = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sides)
    return np.asarray(mask[np.ix_(*picks)])


def _strays(truth: Array, answer: Array) -> Array:
    """Count, for each of `_TURNS`, the pixels that are not of their region's commonest class."""
    truth, answer = (resized(x, _THUMBNAIL).astype(np.intp) for x in (truth, answer))
    values, regions = np.unique(truth, return_inverse=True)
    regions, width = regions.reshape(_THUMBNAIL), int(answer.max()) + 1
    counts = []
    for turned in (np.rot90(x, turns) for x in (regions, regions.T) for turns in range(4)):
        table = np.bincount((turned * width + answer).ravel(), minlength=len(values) * width)
        counts.append(answer.size - table.reshape(-1, width).max(1).sum())
    return np.array(counts)


def _masks(labels: Array, rows: int) -> Array:
    """Return [rows, height, width] of whole numbers."""
    masks = labels
    if labels.dtype.kind in "biuf":
        if labels.ndim == 4:  # One plane, a grey picture's three, or one for each class.
            planes = np.moveaxis(labels, 1 if labels.shape[1] < labels.shape[3] else 3, 0)
            masks = planes[0] if (planes == planes[0]).all() else planes.argmax(0)
        if masks.dtype.kind == "f" and masks.min() >= 0 and masks.max() <= 1:
            masks = masks.round()  # Resizing has softened the edges.
        is_whole = (masks == np.round(masks)).all() and masks.max() <= _LARGEST_VALUE
        if is_whole and masks.shape[:-2] == (rows,):
            return masks
    raise OnnxqError(
        f"The masks are {labels.dtype.name} {list(labels.shape)}. Give each pixel a class number, "
        f"or {VOID} to ignore it."
    )
