"""The mAP of key points, masks and turned boxes, against pycocotools called on its own."""

import json

import numpy as np
import pytest
from fixtures.detectors import SIDE, corners_of, pictures, replaying
from fixtures.judged import judged
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import onnxq
from onnxq.analysis.figures import largest_drop
from onnxq.data.boxes import Boxes

RNG, SHAPE = np.random.default_rng(0), (16, 3)
BOXES = RNG.uniform([20, 20, 16, 16], [44, 44, 30, 24], (*SHAPE, 4))
CLASSES, SCORES = np.tile([0, 1, 2], (16, 1)), -np.sort(-RNG.uniform(0.4, 1, SHAPE))
PLACES = BOXES[:, :, None, :2] + RNG.uniform(-8, 8, (*SHAPE, 17, 2))
SEEN = RNG.integers(3, size=(*SHAPE, 17, 1))
POINTS = np.concatenate([PLACES * (SEEN > 0), SEEN], -1)
FOUND_POINTS = np.concatenate([PLACES + RNG.normal(0, 1, PLACES.shape), SEEN * 0 + 0.9], -1)
DIAMOND = np.array([[-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]])
OUTLINES = BOXES[:, :, None, :2] + DIAMOND * BOXES[:, :, None, 2:]
LISTS = {"boxes": corners_of(BOXES), "labels": CLASSES, "scores": SCORES}


def runs_of(outline):
    return coco_mask.frPyObjects([outline.ravel().tolist()], SIDE, SIDE)[0]


def dataset(root, rows=None, **fields):
    """The files are twice the input's size. `fields` are in their pixels."""
    (root / "images").mkdir(), (root / "labels").mkdir()
    images, annotations = [], []
    for number, picture in enumerate(pictures(16, 2 * SIDE)):
        Image.fromarray(picture.transpose(1, 2, 0)).save(root / f"images/{number:02}.png")
        images.append({"id": number, "file_name": f"{number:02}.png", "width": 128, "height": 128})
        if rows is not None:
            np.savetxt(root / f"labels/{number:02}.txt", np.c_[CLASSES[number], rows[number]])
        for kind, (x, y, width, height) in enumerate(2 * BOXES[number]):
            entry = {"id": len(annotations) + 1, "image_id": number, "category_id": kind}
            entry |= {"bbox": [x - width / 2, y - height / 2, width, height], "iscrowd": 0}
            entry |= {"area": 0.53 * width * height, "num_keypoints": 1}
            annotations.append(entry | {key: x(number, kind) for key, x in fields.items()})
    categories = [{"id": kind} for kind in range(3)]
    document = {"images": images, "annotations": annotations, "categories": categories, "info": {}}
    (root / "coco.json").write_text(json.dumps(document))
    return root / "images"


def reference(root, kind, **fields):
    found = [
        {"image_id": image, "category_id": row, "score": SCORES[image, row]}
        | {key: x(image, row) for key, x in fields.items()}
        for image, row in np.ndindex(SHAPE)
    ]
    coco = COCO(root / "coco.json")
    scoring = COCOeval(coco, coco.loadRes(found), kind)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert 0.2 < scoring.stats[0] < 0.9
    return 100 * scoring.stats[0]


@pytest.mark.parametrize("form", ["coco", "yolo", "yolo of two numbers"])
def test_keypoint_map(tmp_path, form):
    shares = (POINTS / [SIDE, SIDE, 1])[..., : 2 if "two" in form else 3].reshape(*SHAPE, -1)
    data = dataset(
        tmp_path,
        np.concatenate([BOXES / SIDE, shares], -1),
        keypoints=lambda *at: (POINTS[at] * [2, 2, 1]).ravel().tolist(),
    )
    expected = reference(
        tmp_path, "keypoints", keypoints=lambda *at: (2 * FOUND_POINTS[at]).ravel().tolist()
    )
    labels = tmp_path / "coco.json" if form == "coco" else None
    [score] = onnxq.eval(replaying(**LISTS, points=FOUND_POINTS), data=data, labels=labels).models
    assert (score.map, score.keypoint_map) == pytest.approx((100, expected))
    assert score.mask_map is None


@pytest.mark.parametrize("form", ["yolo", "polygons", "runs"])
def test_mask_map(tmp_path, form):
    def doubled(mask):
        runs = coco_mask.encode(np.asfortranarray(mask.repeat(2, 0).repeat(2, 1), np.uint8))
        return runs | {"counts": runs["counts"].decode()}

    def drawn(outlines):
        masks = [coco_mask.decode(runs_of(x)) for x in outlines.reshape(-1, 4, 2)]
        return np.reshape(masks, (*SHAPE, SIDE, SIDE))

    true, found = (
        drawn(OUTLINES),
        drawn(OUTLINES + np.random.default_rng(1).normal(0, 1.2, OUTLINES.shape)),
    )
    data = dataset(
        tmp_path,
        OUTLINES.reshape(*SHAPE, -1) / SIDE,
        segmentation=lambda *at: (
            doubled(true[at]) if form == "runs" else [(2 * OUTLINES[at]).ravel().tolist()]
        ),
    )
    expected = reference(tmp_path, "segm", segmentation=lambda *at: doubled(found[at]))
    model = replaying(**LISTS, masks=found.astype(float))
    score = judged(model, model, data, labels=None if form == "yolo" else tmp_path / "coco.json")
    # Polygons are drawn at the masks' resolution, which moves pixels at their edges.
    assert score.metrics["mask_map"] == pytest.approx(expected, abs=1e-6 if form == "runs" else 3)


@pytest.mark.parametrize(("turn", "least", "most"), [(0, 99.9, 100), (np.pi / 2, 0, 1)])
def test_oriented_labels_meet_turned_boxes(tmp_path, turn, least, most):
    boxes, angles = BOXES * [1, 1, 1, 0.3], np.random.default_rng(2).uniform(-0.7, 1.5, SHAPE)
    turned = Boxes(corners_of(boxes).reshape(-1, 4), CLASSES, SCORES, angles=angles.ravel())
    data = dataset(tmp_path, turned.vertices().reshape(*SHAPE, 8) / SIDE)
    models = (replaying(y=np.dstack([boxes, SCORES, CLASSES, angles + x])) for x in (0, turn))
    score = judged(*models, data)
    assert least <= round(score.metrics["map"], 6) <= most and not score.label_problem


def test_a_limit_on_the_drop_holds_for_key_points_and_masks():
    assert largest_drop({"map": (50, 49), "keypoint_map": (60, 40)}) == 20
    assert largest_drop({"map": (50, 47), "mask_map": (40, 40)}) == 3
    assert largest_drop({"top1": (70, 70), "top5": (90, 80)}) == 0
    assert largest_drop({}) is None
