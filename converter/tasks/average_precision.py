"""COCO's mean average precision, by pycocotools."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.io.process_state import diverted
from onnxq.passes.core.graph import Array
from onnxq.tasks.overlap import overlaps

_MOST_BOXES = 100
# COCO's 80 classes, by the ids up to 90 that its files and some models keep.
_COCO_IDS = sorted({*range(1, 91)} - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


class AveragePrecision:
    def __init__(self) -> None:
        self._found: list[Boxes] = []
        self._truths: list[Boxes] = []
        self._meetings = Counter[tuple[int, int]]()
        """How often a label of one class lies on the original's box of another."""

    def add(self, expected: Sequence[Boxes], actual: Sequence[Boxes], labels: Array) -> None:
        for original, found, truth in zip(expected, actual, labels, strict=False):
            if isinstance(truth, Boxes):
                self._found.append(found.take(np.arange(len(found))[:_MOST_BOXES]))
                self._truths.append(truth)
                sure = original.take(original.scores >= 0.3)
                label, box = np.nonzero(overlaps(truth.corners, sure.corners) >= 0.5)
                self._meetings.update(zip(truth.classes[label], sure.classes[box], strict=True))

    def result(self) -> dict[str, float]:
        if not any(map(len, self._truths)):
            return {}
        from pycocotools.cocoeval import COCOeval

        truths = _entries(self._truths, self._numbering())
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

    def _numbering(self) -> Callable[[int], int]:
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
        best = max(tables, key=lambda table: sum(self._meetings[pair] for pair in table.items()))
        return lambda number: best.get(number, -1 - number)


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
