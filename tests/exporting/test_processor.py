"""Measuring image processors that are written here, so that the right answers are known."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from onnxq import OnnxqError
from onnxq.data.resizing import Resizing
from onnxq.exporting.flags import Size
from onnxq.exporting.network import Request
from onnxq.exporting.processor import measure
from onnxq.runtime.session import Runtime

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
BICUBIC = Image.Resampling.BICUBIC


def measured(resize, colour=lambda x: (x - MEAN) / STD, given=(), channels=3):
    def processor(picture):
        pixels = np.atleast_3d(np.asarray(resize(picture), np.float32))
        return colour(pixels).transpose(2, 0, 1)[None]

    return measure(processor, channels, Request("M", None, None, Runtime(()), frozenset(given)))


def stretched(picture, size=(64, 48), resampling=BICUBIC):
    return picture.resize(size, resampling)


def cropped(picture, side=72, rounded=int):
    width, height = (x * side // min(picture.size) for x in picture.size)
    left, top = rounded((width - 64) / 2), rounded((height - 64) / 2)
    return picture.resize((width, height), BICUBIC).crop((left, top, left + 64, top + 64))


def padded(picture, centering=(0, 0), colour=(0, 50, 200)):
    return ImageOps.pad(picture, (64, 96), color=colour, centering=centering)


def upright(picture):
    return padded(picture.rotate(-90, expand=True) if picture.width > picture.height else picture)


def trimmed(picture):
    return stretched(picture.crop(ImageOps.invert(picture).getbbox()))


CORNER = Resizing(fit="letterbox-corner", padding=(0, 50, 200), rounding=("nearest", "down"))
KNOWN = {
    "stretch": (stretched, Resizing(fit="stretch")),
    "nearest": (
        lambda x: stretched(x, resampling=Image.Resampling.NEAREST),
        Resizing(fit="stretch", interpolation="nearest"),
    ),
    "crop": (cropped, Resizing(fit="crop", resize=72)),
    "rounded crop": (
        lambda x: cropped(x, 67, round),
        Resizing(fit="crop", resize=67, rounding=("down", "nearest")),
    ),
    "stretch and crop": (
        lambda x: stretched(x, (80, 80)).crop((8, 16, 72, 64)),
        Resizing(fit="stretch", frame=(80, 80)),
    ),
    "corner": (padded, CORNER),
    "turned": (upright, CORNER.but(rotate=True)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_resizing_is_found(name):
    resize, expected = KNOWN[name]
    config = measured(resize)
    assert config.resizing == expected
    assert (config.normalization.mean, config.normalization.std, config.bgr) == (MEAN, STD, False)
    assert config.mismatch < 0.5


def test_bgr_has_its_figures_in_the_order_of_the_network():
    config = measured(stretched, lambda x: (x[..., ::-1] - (104, 117, 123)) / (1, 2, 4))
    assert (config.normalization.mean, config.normalization.std) == ((104, 117, 123), (1, 2, 4))
    assert config.bgr and config.size == Size(48, 64, 3)


def test_grey_pictures():
    config = measured(cropped, lambda x: x / 255, channels=1)
    assert (config.normalization.std, config.resizing.resize) == ((255,), 72)


def test_bands_that_no_image_file_has_get_only_their_figures():
    config = measured(lambda x: x[:32, :32], lambda x: x - np.arange(6), channels=6)
    assert config.normalization.mean == (0, 1, 2, 3, 4, 5) and config.resizing.fit is None


def test_a_size_that_follows_the_picture_is_stretched_and_said_to_be(caplog):
    config = measured(lambda x: ImageOps.cover(x, (64, 64)))
    assert (config.size, config.resizing.fit, config.mismatch) == (Size(64, 64, 3), "stretch", None)
    assert "a size of its own" in caplog.text


@pytest.mark.parametrize(
    "resize",
    [
        lambda x: ImageOps.fit(x, (64, 64), centering=(0, 0)),
        lambda x: ImageOps.mirror(stretched(x)),
        lambda x: padded(x, centering=(1, 1)),
        lambda x: stretched(x, (66, 66)).crop((2, 2, 66, 66)).rotate(2),
        lambda x: stretched(x) if min(x.size) < 700 else cropped(x).crop((0, 0, 64, 48)),
        trimmed,
    ],
)
def test_other_geometry_is_refused_unless_a_fit_is_given(resize):
    with pytest.raises(OnnxqError, match=r"no --fit does.*Pass --fit to say"):
        measured(resize)
    config = measured(resize, given=["fit"])
    assert (config.normalization.std, config.mismatch) == (STD, None)


@pytest.mark.parametrize(
    "colour",
    [
        np.sqrt,
        lambda x: (x - x.mean()) / (x.std() + 1),
        lambda x: x[..., [1, 2, 0]],
        lambda x: x.mean(axis=2, keepdims=True).repeat(3, axis=2),
        lambda x: x[..., :2],
        lambda x: x["fails"],
    ],
)
def test_other_colours_are_refused_unless_flags_say_everything(colour):
    with pytest.raises(OnnxqError, match=r"cannot reproduce.*Pass --std, --fit to say"):
        measured(stretched, colour, given=["mean"])
    assert measured(stretched, colour, given=["mean", "std", "fit"]).normalization is None
