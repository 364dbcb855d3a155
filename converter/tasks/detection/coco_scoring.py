"""Mean average precision by pycocotools."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.io.process_state import diverted
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.overlap import box_ious

MOST_BOXES = 100
_KINDS = {"map": "bbox", "keypoint_map": "keypoints", "mask_map": "segm"}
# Where the labels do not tell, an object fills this share of its box, as in Ultralytics.
_FILLED = 0.53


def encoded(masks: Iterable[Array | None] | None) -> Array | None:
    """Return each mask's runs, which are small enough to keep for a whole data set."""
    from pycocotools.mask import encode

    if masks is None:
        return None
    return np.fromiter(
        (x if x is None else encode(np.asfortranarray(x, np.uint8)) for x in masks), object
    )


def mean_precision(metric: str, truths: list[Boxes], found: list[Boxes]) -> float | None:
    """Take each image's boxes, with their masks encoded. Return a percentage."""
    from pycocotools.cocoeval import COCOeval

    class TurnedEval(COCOeval):  # type: ignore[misc]
        def computeIoU(self, image: int, kind: int) -> Array:  # noqa: N802
            """The boxes come with the best first, as pycocotools would sort them."""
            return box_ious(*(x[image].take(x[image].classes == kind) for x in (found, truths)))

    kind, classes = _KINDS[metric], sorted({int(x) for truth in truths for x in truth.classes})
    is_turned = kind == "bbox" and found[0].angles is not None
    with diverted("stdout", io.StringIO()):
        sets = (_coco(x, kind, classes) for x in (truths, found))
        scoring = (TurnedEval if is_turned else COCOeval)(*sets, kind)
        params = scoring.params
        params.areaRng, params.maxDets = [[0, np.inf]], params.maxDets[-1:]
        points = found[0].points
        if kind == "keypoints" and points is not None and points.shape[1] != 17:
            # COCO has measured only a person's points. This is Ultralytics' rule for others.
            params.kpt_oks_sigmas = np.full(points.shape[1], 1 / points.shape[1])
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"]
    return 100 * float(precision[precision >= 0].mean()) if precision.max() >= 0 else None


def _coco(images: list[Boxes], kind: str, classes: list[int]) -> Any:
    from pycocotools.coco import COCO

    entries = (x | {"image_id": n} for n, boxes in enumerate(images) for x in _entries(boxes, kind))
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number, "height": 0, "width": 0} for number in range(len(images))],
        "categories": [{"id": number} for number in classes],
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco


def _entries(boxes: Boxes, kind: str) -> Iterator[dict[str, Any]]:
    for index, (left, top, right, bottom) in enumerate(boxes.corners.tolist()):
        area = _FILLED * (right - left) * (bottom - top)
        entry = {
            "category_id": int(boxes.classes[index]),
            "bbox": [left, top, right - left, bottom - top],
            "area": max(area if boxes.areas is None else boxes.areas[index], 0),
            "score": float(boxes.scores[index]),
            "iscrowd": int(boxes.crowds is not None and boxes.crowds[index]),
        }
        if kind == "keypoints":
            points = np.zeros((1, 3)) if boxes.points is None else boxes.points[index]
            # A point that is no number would pass for a match.
            points = np.nan_to_num(points.astype(np.float64), nan=1e9, posinf=1e9, neginf=1e9)
            entry |= {"keypoints": points.ravel(), "num_keypoints": (points[:, 2] > 0).sum()}
        if kind == "segm":
            entry["segmentation"] = None if boxes.masks is None else boxes.masks[index]
        if kind != "segm" or entry["segmentation"]:
            yield entry
