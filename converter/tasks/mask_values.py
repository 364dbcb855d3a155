"""What the values in a set of masks mean: 255 may be void or white, and 0 a class or no label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

Areas = dict[int, Array]
"""For each value in the masks, how many of its pixels a model gives to each class."""

VOID = 255
# Cityscapes' labelIds, of the 19 classes that models are trained on.
_CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)


@dataclass(frozen=True)
class Reading:
    classes: dict[int, int]
    """The class of each value. The other values are ignored."""
    words: str = ""

    def confusion(self, areas: Areas) -> Array:
        """Return the pixels by [labelled class, the model's class]."""
        table = np.zeros((len(next(iter(areas.values()))),) * 2)
        for value, kind in self.classes.items():
            table[kind] += areas[value]
        return table


def ious(confusion: Array) -> Array:
    """Return the IoU of each class that the labels or the model have."""
    both = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - both
    return np.asarray(both[unions > 0] / unions[unions > 0])


def reading_of(original: Areas, count: int | None, *, are_two_tone: bool) -> Reading:
    """Return the most usual reading that the original agrees with about as well as with any.

    `count` is the model's classes. In masks that `are_two_tone`, none has two values beside 0.
    """
    values, given = sorted(original), np.flatnonzero(sum(original.values()))
    readings = [*_numberings(values, count or VOID)]
    if (count or max(given[-1] + 1, 2)) == 2:
        readings += _two_classes(values)
        # Files of 0 and 1 beside files of 0 and 255, as 1-bit and 8-bit ones are.
        if are_two_tone and values[0] == 0 and original[values[-1]].argmax() == 1:
            readings.insert(0, readings.pop())
    elif len(values) == (count or len(given)):
        for turn in (0, 1, -1):  # The background may be first in one, and last in the other.
            order = values[turn:] + values[:turn]
            words = f"the masks' values {_listed(order)} are the classes in order"
            readings.append(Reading({value: kind for kind, value in enumerate(order)}, words))
    if count == len(_CITYSCAPES_IDS) and count < values[-1] <= _CITYSCAPES_IDS[-1]:
        ids = {value: kind for kind, value in enumerate(_CITYSCAPES_IDS) if value in original}
        readings.append(Reading(ids, "the masks hold Cityscapes' label ids"))
    if not readings:
        raise OnnxqError(
            f"The masks hold the values {_listed(values)}, which do not tell the model's "
            f"{count or 'many'} classes. Give each pixel its class number, from 0 or from 1, or "
            f"{VOID} to ignore it. Only a model of two classes takes black and white masks."
        )
    # Summed, since a reading that ignores a class would raise the mean.
    fits = [float(ious(reading.confusion(original)).sum()) for reading in readings]
    enough = max(fits) - min(max(fits) / 4, 0.5)
    return next(reading for reading, fit in zip(readings, fits, strict=True) if fit >= enough)


def _numberings(values: list[int], count: int) -> Iterator[Reading]:
    """Beside 255, one value may stand for no class: 0 in ADE20K, and 11 in CamVid."""
    for first in (0, 1, -1):
        classes = {x: x - first for x in values if x != VOID and 0 <= x - first < count}
        strays = [x for x in values if x != VOID and x not in classes]
        # With one class left, a model that sees nothing would be perfect.
        is_telling = len(classes) > 1 or values == [0] or (not first and any(classes))
        if len(strays) <= 1 and is_telling:
            words = [f"the masks' value {max(first, 0)} is class {max(-first, 0)}"] * abs(first)
            words += [f"{x} is ignored" if first else f"the masks' {x} is ignored" for x in strays]
            yield Reading(classes, ", and ".join(words))


def _two_classes(values: list[int]) -> Iterator[Reading]:
    """White with soft edges, and then objects that each have their own number."""
    halves = [(values[-1] + 1) // 2] if values[-1] >= 128 else []
    for least in (*halves, 1):
        words = f"the masks' values from {least} are class 1" if values[-1] > 1 else ""
        yield Reading({x: int(x >= least) for x in values}, words)


def _listed(values: list[int]) -> str:
    shown = values if len(values) <= 6 else [*values[:3], "…", *values[-2:]]
    return ", ".join(map(str, shown))
