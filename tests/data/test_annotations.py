"""How images fit an input, and the boxes and masks that follow them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fixtures.models import PIXELS, read_all
from PIL import ExifTags, Image

from onnxq import OnnxqError
from onnxq.data.config import DataConfig
from onnxq.data.source import DataSource

INPUT = replace(PIXELS, shape=(None, 3, 20, 20))
ROW = "3 0.5 0.25 0.25 0.5\n"  # The white box of `photo`.
WHITE_BOX = {
    "crop": [5, 0, 15, 10],
    "stretch": [7.5, 0, 12.5, 10],
    "letterbox": [7.5, 5, 12.5, 10],
    "letterbox-corner": [7.5, 0, 12.5, 5],
}


def photo():
    pixels = np.zeros((40, 80), np.uint8)
    pixels[:20, 30:50] = 255
    return pixels


@pytest.fixture
def root(tmp_path):
    for folder in ("images/val", "labels/val", "masks"):
        (tmp_path / folder).mkdir(parents=True)
    Image.fromarray(photo()).save(tmp_path / "images/val/a.png")
    (tmp_path / "labels/val/a.txt").write_text(ROW)
    return tmp_path


def annotated(root, batch_size=1, model_input=INPUT, **options):
    config = DataConfig.of(data=root / "images/val", **options)
    [batch] = DataSource(config, reads_annotations=True).batches([model_input], batch_size)
    return batch


def coco(root, size=(80, 40), **changes):
    image = {"id": 7, "file_name": "val2017/a.png", "width": size[0], "height": size[1]}
    box = {"image_id": 7, "category_id": 90, "bbox": [30, 0, 20, 20], "iscrowd": 1} | changes
    (root / "coco.json").write_text(json.dumps({"images": [image], "annotations": [box]}))
    return root / "coco.json"


@pytest.mark.parametrize("fit", WHITE_BOX)
def test_boxes_and_masks_land_where_the_pixels_do(root, fit):
    batch = annotated(root, fit=fit)
    [boxes], pixels = batch.labels, batch.feed["input"][0, 0]
    assert (boxes.corners.tolist(), boxes.classes.tolist()) == ([WHITE_BOX[fit]], [3])
    [boxes] = annotated(root, fit=fit, labels=coco(root)).labels
    assert boxes.corners.tolist() == [WHITE_BOX[fit]]
    assert (boxes.classes.tolist(), boxes.crowds.tolist()) == ([90], [True])

    Image.fromarray(photo() // 51).convert("P").save(root / "masks/a.png")
    [mask] = annotated(root, fit=fit, labels=root / "masks").labels
    assert (mask[pixels > 200] == 5).all() and (mask[pixels < 50] == 0).all()
    assert ((mask == -1) == (pixels == 114)).all()
    assert (mask == -1).sum() == (200 if "letterbox" in fit else 0)


@pytest.mark.parametrize("identity", ["7", 7.0])
def test_an_image_id_may_be_text_or_a_float(root, identity):
    [boxes] = annotated(root, labels=coco(root, image_id=identity)).labels
    assert boxes.corners.tolist() == [WHITE_BOX["crop"]]


def test_the_stored_fit_holds_until_a_flag_replaces_it_and_its_resize(root):
    stored = replace(INPUT, fit="stretch", resize="40")
    assert annotated(root, model_input=stored).labels[0].corners.tolist() == [[5, 0, 15, 10]]
    [boxes] = annotated(root, model_input=stored, fit="Letterbox_Corner").labels
    assert boxes.corners.tolist() == [WHITE_BOX["letterbox-corner"]]


@pytest.mark.parametrize(
    ("orientation", "undo"),
    [(5, "TRANSPOSE"), (6, "ROTATE_90"), (7, "TRANSVERSE"), (8, "ROTATE_270")],
)
def test_labels_of_a_sideways_file_turn_with_it(root, orientation, undo):
    upright, exif = np.roll(photo(), -10, axis=1), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    sideways = Image.fromarray(upright).transpose(Image.Transpose[undo])
    sideways.save(root / "images/val/a.png", exif=exif)
    sideways.save(root / "masks/a.png")
    left, top, right, bottom = sideways.getbbox()
    labels = coco(root, (40, 80), bbox=[left, top, right - left, bottom - top])
    assert annotated(root, fit="stretch", labels=labels).labels[0].corners.tolist() == [
        [5, 0, 10, 10]
    ]
    [mask] = annotated(root, fit="stretch", labels=root / "masks").labels
    assert (mask[:10, 5:10] == 255).all() and (mask == 255).sum() == 50


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n" + ROW.replace("\n", "\r\n\r\n"),
        ROW.replace(" ", ","),
        ROW.replace(" ", ", "),
        "3,0;0,5;0,25;0,25;0,5",
        "# class x y w h\n" + ROW.replace(" ", "\t"),
        "3 0.375 0 0.625 0 0.5 0.5",
        ROW + "1 0.05 0.5 0.1 0.1",  # Cropped away.
    ],
)
def test_yolo_files_as_people_write_them(root, text):
    (root / "labels/val/a.txt").write_bytes(text.encode())
    [boxes] = annotated(root).labels
    assert (boxes.corners.tolist(), boxes.classes.tolist()) == ([WHITE_BOX["crop"]], [3])


@pytest.mark.parametrize(
    "row",
    [
        "cat .5 .5 .1 .1",
        "3 .5 .5 .1",
        "3 40 20 8 8",
        "3.5 .5 .5 .1 .1",
        "3 .5 .5 -.1 .1",
        "3 nan 0 0 0",
    ],
)
def test_a_bad_row_is_named_but_stops_only_what_reads_it(root, row):
    (root / "labels/val/a.txt").write_text(ROW + row)
    with pytest.raises(OnnxqError, match=r"a\.txt, line 2"):
        annotated(root)
    assert read_all(root / "images/val", INPUT)[0].labels is None


def test_no_file_means_no_objects_and_no_folder_means_no_labels(root):
    Image.fromarray(photo()).save(root / "images/val/b.png")
    for options in ({}, {"labels": root / "labels"}):
        batch = annotated(root, 2, replace(INPUT, shape=(3, 3, 20, 20)), **options)
        assert (batch.names, [*map(len, batch.labels)]) == (("a.png", "b.png"), [1, 0])
    (root / "labels/val").rename(root / "labels/train")
    assert annotated(root, 2).labels is None


def test_labels_that_misfit_are_refused(root):
    def refused(labels, message):
        with pytest.raises(OnnxqError, match=message):
            annotated(root, labels=labels)

    refused(root / "nowhere", "does not exist")
    refused(root / "masks", r"no \.txt or \.png file with the name of an image")
    Image.new("L", (8, 4)).save(root / "masks/a.png")
    refused(root / "masks", r"a\.png is 8×4, but its image is 80×40")
    Image.new("RGB", (80, 40), "red").save(root / "masks/a.png")
    refused(root / "masks", "holds colours")
    refused(coco(root, bbox=[1, 2]), r"coco\.json: annotations\[0\]")
    refused(coco(root, (50, 50)), "the size 50×50")
    (root / "images/val/a.png").rename(root / "images/val/b.png")
    refused(coco(root), r"no entries for .*b\.png")
    (root / "coco.json").write_text('{"images":\n[')
    refused(root / "coco.json", "not valid JSON.*line 2")
