"""Published models that take images."""

import csv
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw

from harness.verdicts.case import Case, Maker, exported, recall

# COCO's number of each Pascal VOC class, from aeroplane to tvmonitor.
_VOC = (4, 1, 14, 8, 39, 5, 2, 15, 56, 19, 60, 16, 17, 3, 0, 58, 18, 57, 6, 62)


def imagenet(source: str, levels: tuple[float, ...]) -> Maker:
    def make(path: Path, data: Path) -> Case:
        tables = (data / "imagenet" / name for name in ("train.csv", "val.csv"))
        return Case(exported(path, source), *tables, 500, levels, {"resize": "none"})

    return make


def yolox(path: Path, data: Path) -> Case:
    source = data / "third_party_models/yolox_nano.onnx"
    exported(path, source, std="1/255", fit="letterbox-corner", bgr=True)
    return Case(
        path,
        data / "coco/images/train",
        data / "coco/images/val",
        128,
        (0.005, 0.01, 0.02, 0.05, 0.1),
    )


def detr(path: Path, data: Path) -> Case:
    exported(path, "hf:facebook/detr-resnet-50", size=320)
    images = data / "coco/images"
    return Case(
        path, images / "train", images / "val", 64, (0.02, 0.05, 0.2), calibration_samples=12
    )


def deeplab(path: Path, data: Path) -> Case:
    """Its masks are COCO's boxes, filled. They are coarse, but no model made them."""
    source, masks = data / "third_party_models/deeplab_v3_tflite.onnx", path.with_suffix(".masks")
    exported(path, source, mean=0.5, std=0.5, fit="stretch")
    images = data / "coco/images"
    masks.mkdir(exist_ok=True)
    for file in (images / "val").iterdir():
        with Image.open(file) as image:
            mask, size = Image.new("L", image.size), np.array(image.size)
        labels = data / "coco/labels/val" / f"{file.stem}.txt"
        rows = np.array(labels.read_text().split() if labels.exists() else [], float).reshape(-1, 5)
        for number, x, y, width, height in sorted(rows, key=lambda row: -row[3] * row[4]):
            corners = np.array([[x - width / 2, y - height / 2], [x + width / 2, y + height / 2]])
            if number in _VOC:
                ImageDraw.Draw(mask).rectangle([*(corners * size).flat], _VOC.index(number) + 1)
        mask.save(masks / f"{file.stem}.png")
    return Case(
        path, images / "train", images / "val", 128, (0.01, 0.02, 0.06, 0.15), {"labels": masks}
    )


def image_embedder(path: Path, data: Path) -> Case:
    """Each image comes as two corners that overlap a little, and each should find the other."""
    if not path.exists():
        classifier = onnx.load(
            exported(path.with_stem("mobilenetv3"), "timm:mobilenetv3_large_100")
        )
        [last] = classifier.graph.node[-1:]
        whole = onnx.shape_inference.infer_shapes(classifier)
        onnx.save(onnx.utils.Extractor(whole).extract_model(["input"], last.input[:1]), path)
    if not (pairs := path.with_suffix(".npy")).exists():
        with (data / "imagenet/val.csv").open() as table:
            images = [
                Image.open(data / "imagenet" / x["file"]) for x in list(csv.DictReader(table))[:150]
            ]
        crops = (x.crop((i, i, i + 140, i + 140)) for x in images for i in (0, 87))
        np.save(
            pairs,
            [np.asarray(x.convert("RGB").resize((224, 224))).transpose(2, 0, 1) for x in crops],
        )
    return Case(path, data / "imagenet/train.csv", pairs, 300, (0.02, 0.06, 0.15), {}, recall)
