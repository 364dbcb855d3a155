"""Detectors: boxes, each with a class and a score."""

from typing import Self

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array
from onnxq.tasks.average_precision import AveragePrecision
from onnxq.tasks.box_layouts import LAYOUTS, Layout
from onnxq.tasks.overlap import overlaps
from onnxq.tasks.probe import Probe, Run
from onnxq.tasks.task import LabelMeter, Task, shares

SHOWN_SCORE = 0.3
# Lower, so that a box at the edge of being shown does not count as lost.
_FOUND_SCORE = 0.2
# COCO's. Agreement asks for the first, and the quality falls with each that a box misses.
_IOUS = np.linspace(0.5, 0.95, 10)


class Detection(Task):
    name = "detection"
    needs = f"an image input, and outputs in one of the layouts {', '.join(LAYOUTS)}"
    units = "boxes"
    measure = "the agreement, averaged over IoUs from 0.5 to 0.95,"
    is_aligned = False
    good, broken = 88.0, 68.0

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__(*layout.reads, assumption=f"the outputs have the layout {name}")
        self._layout, self.has_fixed_shapes = layout, name != "suppressed"

    @classmethod
    def fit(cls, probe: Probe, is_named: bool, layout: str = "") -> Self | None:
        """Only a `layout` that is named is taken on its shapes alone."""
        if probe.first.image_shape is None:
            return None
        for name in [layout] if layout else LAYOUTS:
            if found := LAYOUTS[name](probe, bool(layout)):
                return cls(name, found)
        return None

    def decode(self, run: Run) -> list[Boxes]:
        assert run.image_shape is not None
        return self._layout.decode(run.outputs, *run.image_shape[1:])

    def tally_one(self, expected: Boxes, actual: Boxes) -> Array:
        """The columns: boxes found, less their squared changes, and found at each IoU."""
        best, change = np.concatenate([_matches(expected, actual), _matches(actual, expected)], 1)
        found = best[:, None] >= _IOUS
        steady = 1 - np.minimum((1 - best) ** 2 + change**2, 1)
        return np.array([[found[:, 0].sum(), steady.sum(), found.mean(1).sum()], [len(best)] * 3])

    def noise(self, totals: Array) -> float | None:
        """Most of the outputs describe the background, which nobody reads."""
        return 1 - float(shares(totals)[1]) if self.count(totals) else None

    def remark(self, agreement: float, quality: float) -> str:
        return ", but they have moved" if quality < self.good < agreement else ""

    def label_meter(self, model_label: str) -> LabelMeter:
        return AveragePrecision()

    def brief(self, answer: Boxes) -> Boxes:
        return answer.take(answer.scores >= SHOWN_SCORE)


def _matches(sought: Boxes, others: Boxes) -> Array:
    """Return each shown box's IoU with its best match, and how far their scores differ."""
    sought = sought.take(sought.scores >= SHOWN_SCORE)
    others = others.take(others.scores >= _FOUND_SCORE)
    if not len(others):
        return np.zeros((2, len(sought)))
    ious = overlaps(sought.corners, others.corners) * (sought.classes[:, None] == others.classes)
    return np.array([ious.max(1), sought.scores - others.scores[ious.argmax(1)]])
