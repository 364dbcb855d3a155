"""Images, and folders of them."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.models import PIXELS, joined, labels_of, read_all, save_colour, spec
from PIL import ExifTags, Image

from onnxq import OnnxqError
from onnxq.data.boxes import Boxes
from onnxq.data.resizing import Resizing

PATTERN = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def pixels_of(path, model_input=PIXELS, **options):
    (batch,) = read_all(path, model_input, **options)
    return batch.feed["input"][0].transpose(1, 2, 0)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PATTERN).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize(
    ("name", "mode", "stored", "expected"),
    [
        ("grey.png", "L", 90, (90, 90, 90)),
        ("deep.png", "I;16", 90 * 257, (90, 90, 90)),
        ("alpha.png", "RGBA", (10, 20, 30, 128), (10, 20, 30)),
        ("palette.gif", "P", (10, 20, 30), (10, 20, 30)),
        ("print.JPG", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
    ],
)
def test_colour_modes_become_rgb(tmp_path, name, mode, stored, expected):
    Image.new(mode, (8, 8), stored).save(tmp_path / name)
    np.testing.assert_allclose(pixels_of(tmp_path / name), np.full((8, 8, 3), expected), atol=1)


def test_exif_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PATTERN)).save(tmp_path / "turned.png", exif=exif)
    any_size = spec("input", "uint8", (None, 3, None, None))
    np.testing.assert_array_equal(pixels_of(tmp_path / "turned.png", any_size), PATTERN)


def test_resize_none_only_crops(photo):
    np.testing.assert_array_equal(pixels_of(photo, resize="none"), PATTERN[6:14, 11:19])


def test_odd_margin_leaves_the_extra_pixel_at_the_end(photo):
    got = pixels_of(photo, spec("input", "uint8", (1, 3, 17, 27)), resize="none")
    np.testing.assert_array_equal(got, PATTERN[1:18, 1:28])


@pytest.mark.parametrize(
    ("flag", "metadata", "size"),
    [(12, None, (18, 12)), (None, "12", (18, 12)), ("16", "12", (24, 16)), (None, None, (12, 8))],
)
def test_shorter_side_is_resized_then_cropped(photo, flag, metadata, size):
    whole = np.asarray(Image.fromarray(PATTERN).resize(size, Image.Resampling.BICUBIC))
    left, top = ((side - 8) // 2 for side in size)
    got = pixels_of(photo, replace(PIXELS, resize=metadata), resize=flag)
    np.testing.assert_allclose(got, whole[top : top + 8, left : left + 8], atol=1)


def test_stored_interpolation_and_padding_outlast_another_fit(photo):
    stored = '{"interpolation": "nearest", "padding": [1, 2, 3], "frame": [16, 16]}'
    got = pixels_of(photo, replace(PIXELS, fit="crop", resizing=stored), fit="letterbox-corner")
    np.testing.assert_array_equal(got[:5], Image.fromarray(PATTERN).resize((8, 5), Image.NEAREST))
    assert (got[5:] == (1, 2, 3)).all()


@pytest.mark.parametrize("stored", ["{", '{"padding": [300]}', '{"frame": [0, 8]}', '{"new": 1}'])
def test_damaged_resizing_is_refused(photo, stored):
    with pytest.raises(OnnxqError, match=r"onnxq\.resizing is damaged or from a newer"):
        pixels_of(photo, replace(PIXELS, resizing=stored))


def test_layout_follows_the_input(photo):
    (batch,) = read_all(photo, spec("input", "uint8", (1, 20, 30, 3)))
    np.testing.assert_array_equal(batch.feed["input"], PATTERN[None])


@pytest.mark.parametrize(
    ("model_input", "resize", "message"),
    [
        (PIXELS, 4, "Pass --resize 8 or more"),
        (PIXELS, "big", "shorter side in pixels"),
        (PIXELS, 8193, "from 1 to 8192"),
        (spec(shape=(None, 3, 8, 8)), None, "onnxq export"),
        (spec(), None, "single uint8 input"),
    ],
)
def test_unsuitable_input_or_size_is_refused(photo, model_input, resize, message):
    with pytest.raises(OnnxqError, match=message):
        read_all(photo, model_input, resize=resize)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:200], "truncated"),
        (lambda _: b"<html>", "is none of JPEG"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda _: b"P6 9000 9000 255 ", "limit of 80,000,000 pixels"),
        (lambda _: b"P6 90000 90000 255 ", "limit of 80,000,000 pixels"),
    ],
)
def test_bad_image_is_named(photo, damage, message):
    photo.write_bytes(damage(photo.read_bytes()))
    with pytest.raises(OnnxqError, match=rf"photo\.png.*{message}"):
        read_all(photo.parent, PIXELS)


@pytest.mark.parametrize(
    ("classes", "numbers"), [(["ant", "bee", "cat"], [0, 1, 2]), (["2", "10", "7"], [2, 10, 7])]
)
def test_class_folders_give_labels_and_stray_files_are_ignored(tmp_path, classes, numbers):
    for channel, name in enumerate(classes):
        for index in range(2):
            save_colour(tmp_path / name / f"{index}.png", channel)
        for stray in ("Thumbs.db", "._0.png", "notes.txt"):
            (tmp_path / name / stray).write_text("not an image")
    save_colour(tmp_path / ".ipynb_checkpoints" / "0.png", 0)
    (tmp_path / "README.md").write_text("not an image")
    batches = read_all(tmp_path, PIXELS)
    channels = joined(batches, "input")[:, :, 0, 0].argmax(1)
    assert labels_of(batches) == [numbers[channel] for channel in channels]
    assert sorted(channels[:3]) == sorted(channels[3:]) == [0, 1, 2]


def test_loose_images_have_no_labels(photo):
    assert [batch.labels for batch in read_all(photo.parent, PIXELS)] == [None]


def test_folder_without_images_is_refused(tmp_path):
    with pytest.raises(OnnxqError, match="has no images"):
        read_all(tmp_path, PIXELS)


def test_boxes_turn_with_their_image():
    image = Image.new("L", (40, 20))
    image.paste(255, (4, 2, 12, 8))
    resizing = Resizing(fit="stretch", rotate=True)
    placement = resizing.place(image.size, (20, 40), "")
    box = Boxes(np.array([[0.1, 0.1, 0.3, 0.4]]), np.array([0]), np.ones(1))
    turned = Image.fromarray(resizing.pixels(image, placement)[..., 0])
    assert turned.getbbox() == (12, 4, 18, 12)
    np.testing.assert_allclose(placement.boxes(box).corners, [turned.getbbox()], atol=1e-5)
