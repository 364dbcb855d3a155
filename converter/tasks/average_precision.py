"""COCO's mean average precision, by pycocotools."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.io.process_state import diverted
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array
from onnxq.tasks.label_fit import REMEDY, Meetings, other_order
from onnxq.tasks.overlap import overlaps
from onnxq.tasks.task import LabelMeter

_MOST_BOXES = 100
_SURE_SCORE = 0.3
# Of its sure boxes, YOLOX-nano has 64% on COCO's labels, and up to 23% on those in a wrong layout.
_LEAST_MET = 1 / 3
# COCO's 80 classes, by the ids up to 90 that its files and some models keep.
_COCO_IDS = sorted({*range(1, 91)} - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


class AveragePrecision(LabelMeter):
    def __init__(self) -> None:
        self._found: list[Boxes] = []
        self._originals: list[Boxes] = []
        self._labels: list[Boxes] = []

    def add(self, expected: Sequence[Boxes], actual: Sequence[Boxes], labels: Array) -> None:
        for original, found, truth in zip(expected, actual, labels, strict=False):
            if isinstance(truth, Boxes):
                self._found.append(found.take(np.arange(len(found))[:_MOST_BOXES]))
                self._originals.append(original.take(np.arange(len(original))[:_MOST_BOXES]))
                self._labels.append(truth)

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
        if not any(map(len, self._truths)):
            return {}
        from pycocotools.cocoeval import COCOeval

        truths = _entries(self._truths, lambda x: self._numbering.get(x, -1 - x))
        classes = sorted({entry["category_id"] for entry in truths})
        with diverted("stdout", io.StringIO()):
            sets = (truths, _entries(self._found, int))
            scoring = COCOeval(*(_coco(x, len(self._truths), classes) for x in sets), "bbox")
            scoring.params.areaRng, scoring.params.maxDets = [[0, np.inf]], [_MOST_BOXES]
            scoring.evaluate()
            scoring.accumulate()
        precision = scoring.eval["precision"]
        return (
            {"map": 100 * float(precision[precision >= 0].mean())} if precision.max() >= 0 else {}
        )

    @cached_property
    def _layout(self) -> str:
        """The one whose boxes lie best on the original's. Every file must then have it."""

        def fit(layout: str) -> tuple[float, bool]:
            total = 0.0
            for labels, original in zip(self._labels, self._originals, strict=True):
                if layout in labels.layouts:
                    ious = overlaps(labels.layouts[layout].corners, original.corners)
                    total += (ious * (ious >= 0.5) * original.scores).max(1, initial=0).sum()
            return total, all(layout in x.layouts for x in self._labels)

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
                ious = overlaps(truth.corners, sure.corners)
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


def _entries(images: list[Boxes], numbering: Callable[[int], int]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for image, boxes in enumerate(images):
        for index, (left, top, right, bottom) in enumerate(boxes.corners.tolist()):
            entries.append(
                {
                    "id": len(entries) + 1,
                    "image_id": image,
                    "category_id": numbering(int(boxes.classes[index])),
                    "bbox": [left, top, right - left, bottom - top],
                    "area": max((right - left) * (bottom - top), 0),
                    "score": float(boxes.scores[index]),
                    "iscrowd": int(boxes.crowds is not None and boxes.crowds[index]),
                }
            )
    return entries


def _coco(entries: list[dict[str, Any]], images: int, classes: list[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": number} for number in classes],
        "annotations": entries,
    }
    coco.createIndex()
    return coco
