"""COCO's mean average precision of boxes, key points and masks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.coco_scoring import MOST_BOXES, encoded, mean_precision
from onnxq.tasks.detection.detections import Detections
from onnxq.tasks.detection.overlap import box_ious
from onnxq.tasks.label_fit import REMEDY, Meetings, other_order
from onnxq.tasks.task import LabelMeter

_SURE_SCORE = 0.3
# Of its sure boxes, YOLOX-nano has 64% on COCO's labels, and up to 23% on those in a wrong layout.
_LEAST_MET = 1 / 3
# COCO's 80 classes, by the ids up to 90 that its files and some models keep.
_COCO_IDS = sorted({*range(1, 91)} - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})

_Answer = Detections | Boxes


class AveragePrecision(LabelMeter):
    def __init__(self) -> None:
        self._found: list[Boxes] = []
        self._originals: list[Boxes] = []
        self._labels: list[Boxes] = []

    def add(self, expected: Sequence[_Answer], actual: Sequence[_Answer], labels: Array) -> None:
        for original, answer, truth in zip(expected, actual, labels, strict=False):
            if isinstance(truth, Boxes):
                found = _best(answer)
                self._found.append(replace(found, masks=encoded(found.masks)))
                self._originals.append(replace(_best(original), masks=None))
                layouts = {name: _shaped_as(found, x) for name, x in truth.layouts.items()}
                self._labels.append(
                    replace(truth, layouts=layouts) if layouts else _shaped_as(found, truth)
                )

    def assumption(self) -> str:
        layout = self._layout
        is_usual = not layout or all(layout == next(iter(x.layouts)) for x in self._labels)
        return "" if is_usual else f"the label files hold {layout}"

    def doubt(self) -> str:
        if not (labelled := sum(map(len, self._truths))):
            return ""
        if other := other_order(self._meetings, self._numbering):
            return other
        met = {label for label, _ in self._meetings}
        right = sum(pair in self._meetings for pair in self._numbering.items())
        if right < _LEAST_MET * len(met):
            return (
                f"The original gives the labelled class to objects of only {right} of the "
                f"{len(met)} classes that it finds. Number them as the model was trained."
            )
        found = sum(self._meetings[pair] for pair in self._numbering.items())
        sure = sum(map(len, self._sure))
        # The labels may cover only some classes, and the model may find only the large objects.
        if found > _LEAST_MET * min(labelled, sure):
            return ""
        return (
            f"The original finds {found:,} of the {labelled:,} labelled objects, with {sure:,} "
            "boxes. A YOLO box is a centre and a size, and a COCO box a top left corner and a "
            f"size. {REMEDY}"
        )

    def result(self) -> dict[str, float]:
        truths = [
            replace(x, classes=np.array([self._numbering.get(k, -1 - k) for k in x.classes], int))
            for x in self._truths
        ]
        is_labelled = {
            "map": any(map(len, truths)),
            "keypoint_map": any(x.points is not None for x in truths),
            "mask_map": any(x.masks is not None and any(x.masks) for x in truths),
        }
        found = {x: mean_precision(x, truths, self._found) for x in is_labelled if is_labelled[x]}
        return {metric: value for metric, value in found.items() if value is not None}

    @cached_property
    def _layout(self) -> str:
        """The one whose boxes lie best on the original's. Every file must then have it."""

        def fit(layout: str) -> tuple[float, bool, int]:
            total, posed = 0.0, 0
            for labels, original in zip(self._labels, self._originals, strict=True):
                if layout in labels.layouts:
                    ious = box_ious(labels.layouts[layout], original)
                    posed += labels.layouts[layout].points is not None
                    total += (ious * (ious >= 0.5) * original.scores).max(1, initial=0).sum()
            return total, all(layout in x.layouts for x in self._labels), posed

        best = max({layout: 0 for x in self._labels for layout in x.layouts}, key=fit, default="")
        if refusal := next((x.refusals[best] for x in self._labels if best in x.refusals), None):
            raise OnnxqError(refusal)
        return best

    @cached_property
    def _truths(self) -> list[Boxes]:
        return [labels.layouts.get(self._layout, labels) for labels in self._labels]

    @cached_property
    def _sure(self) -> list[Boxes]:
        """The original's best boxes. Some models' scores are low throughout."""
        highest = max(x.scores.max(initial=0) for x in self._originals)
        return [x.take(x.scores >= min(_SURE_SCORE, highest / 2)) for x in self._originals]

    @cached_property
    def _meetings(self) -> Meetings:
        """Each label meets the box that lies best on it, of those that the original is sure of."""
        meetings: Meetings = Counter()
        for truth, sure in zip(self._truths, self._sure, strict=True):
            if len(sure):
                ious = box_ious(truth, sure)
                met = ious.max(1) >= 0.5
                labels, classes = truth.classes[met], sure.classes[ious.argmax(1)[met]]
                meetings.update(zip(labels.tolist(), classes.tolist(), strict=True))
        return meetings

    @cached_property
    def _numbering(self) -> dict[int, int]:
        """Models and files count classes from 0, from 1 or as COCO does. The original shows how."""
        used = sorted({int(x) for truth in self._truths for x in truth.classes})
        tables = [
            *({x: x + shift for x in used} for shift in (0, 1, -1)),
            dict(enumerate(_COCO_IDS)),
            *(
                {x: i for i, x in enumerate(ids, start)}
                for ids in (_COCO_IDS, used)
                for start in (0, 1)
            ),
        ]
        return max(tables, key=lambda table: sum(self._meetings[pair] for pair in table.items()))


def _best(answer: _Answer) -> Boxes:
    if isinstance(answer, Detections):
        return answer.boxes(answer.kept()[:MOST_BOXES])
    return answer.take(np.arange(len(answer))[:MOST_BOXES])


def _shaped_as(found: Boxes, labels: Boxes) -> Boxes:
    """Return labels with the parts that the model gives too, in its form."""
    outlines = [None] * len(labels) if labels.outlines is None else labels.outlines
    shapes = {None if x.points is None else x.points.shape[1] for x in (found, labels)}
    labels = replace(labels, points=labels.points if len(shapes) == 1 else None, outlines=None)
    if found.angles is not None:
        pairs = zip(outlines, labels.corners, strict=True)
        rows = np.reshape(
            [x.rectangle() if x and x.polygons else [*box, 0] for x, box in pairs], (-1, 5)
        )
        labels = replace(labels, corners=rows[:, :4], angles=rows[:, 4])
    if found.masks is not None:
        masks = encoded(x and x.mask(*found.masks.shape[1:]) for x in outlines)
        labels = replace(labels, masks=masks)
    return labels
