"""A real detector on real pictures, against pycocotools and a decoding of its own."""

import json

import numpy as np
import onnxruntime as ort
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import onnxq

SIDE, IMAGES = 416, 32


def detections(session, image):
    """YOLOX's own recipe: BGR in the corner of a grey canvas, and suppression within a class."""
    ratio = SIDE / max(image.size)
    canvas = Image.new("RGB", (SIDE, SIDE), (114,) * 3)
    canvas.paste(image.resize([round(side * ratio) for side in image.size], Image.BICUBIC))
    pixels = np.asarray(canvas, np.float32)[None, :, :, ::-1].transpose(0, 3, 1, 2)
    [[rows]] = session.run(None, {"images": pixels})
    cells = ((x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s))
    found, scores = [], rows[:, 4] * rows[:, 5:].max(axis=1)
    for row, score, (x, y, stride) in zip(rows, scores, cells, strict=True):
        if score >= 0.01:
            size, centre = (
                np.exp(row[2:4]) * stride / ratio,
                np.add(row[:2], (x, y)) * stride / ratio,
            )
            found.append((float(score), int(row[5:].argmax()), centre - size / 2, size))
    kept = []
    for score, kind, start, size in sorted(found, key=lambda box: -box[0]):
        rivals = [(a, b) for _, other, a, b in kept if other == kind]
        sides = (np.minimum(start + size, a + b) - np.maximum(start, a) for a, b in rivals)
        areas = zip((np.maximum(x, 0).prod() for x in sides), rivals, strict=True)
        if all(both <= 0.65 * (size.prod() + b.prod() - both) for both, (_, b) in areas):
            kept.append((score, kind, start, size))
    return [{"score": s, "category_id": k + 1, "bbox": [*a, *b]} for s, k, a, b in kept]


@pytest.mark.sweep
def test_map_is_that_of_pycocotools_from_yolo_files_and_from_coco_json(shared, tmp_path):
    folder = shared / "data/coco"
    source = shared / "data/third_party_models/yolox_nano.onnx"
    session, images, truths, found = ort.InferenceSession(source), [], [], []
    for number, file in enumerate(sorted((folder / "images/val").iterdir())[:IMAGES]):
        image = Image.open(file).convert("RGB")
        width, height = image.size
        images.append({"id": number, "file_name": file.name, "width": width, "height": height})
        labels = folder / "labels/val" / f"{file.stem}.txt"
        rows = np.array(labels.read_text().split() if labels.exists() else [], float).reshape(-1, 5)
        for kind, x, y, w, h in rows:
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            truth = {"image_id": number, "category_id": int(kind) + 1, "bbox": box, "iscrowd": 0}
            truths.append(truth | {"id": len(truths) + 1, "area": box[2] * box[3]})
        found += [box | {"image_id": number} for box in detections(session, image)]
    document = {"images": images, "annotations": truths, "info": {}}
    document["categories"] = [{"id": kind} for kind in range(1, 81)]
    (tmp_path / "val.json").write_text(json.dumps(document))
    coco = COCO(tmp_path / "val.json")
    scoring = COCOeval(coco, coco.loadRes(found), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()

    model = onnxq.export(source, std="1/255", fit="letterbox-corner", bgr=True).model
    for labels in (None, tmp_path / "val.json"):
        result = onnxq.eval(model, data=folder / "images/val", labels=labels, samples=IMAGES)
        assert result.models[0].map == pytest.approx(100 * scoring.stats[0], abs=0.3)
        assert result.models[0].map > 25
