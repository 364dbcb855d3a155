"""Inputs for the third-party models: photographs where they fit, and made-up signals elsewhere."""

import io

import numpy as np
from PIL import Image


def _photo(path, width, height, mode="RGB"):
    with Image.open(path) as image:
        return image.convert(mode).resize((width, height))


def _pixels(path, width, height, mode="RGB"):
    pixels = np.asarray(_photo(path, width, height, mode), np.float32)
    return pixels.reshape(1, height, width, -1)


def _planes(path, width, height, mode="RGB"):
    return np.ascontiguousarray(_pixels(path, width, height, mode).transpose(0, 3, 1, 2))


def _blue_first(path, side):
    return np.ascontiguousarray(_planes(path, side, side)[:, ::-1])


def _encoded(path):
    stream = io.BytesIO()
    _photo(path, 224, 224).save(stream, "PNG")
    return np.frombuffer(stream.getvalue(), np.uint8)


def _note(rng, length, rate):
    """A pitch with its harmonics, over faint noise."""
    phase = 2 * np.pi * rng.uniform(110, 440) * np.arange(length) / rate
    wave = sum(rng.uniform(0, 0.3) / k * np.sin(k * phase) for k in range(1, 8))
    return (wave + rng.normal(0, 0.003, length)).astype(np.float32)


def _passenger(rng):
    return {
        "pclass": rng.integers(1, 4, (1, 1)),
        "sex": rng.choice(["male", "female"], (1, 1)),
        "age": rng.uniform(1, 80, (1, 1)),
        "fare": rng.uniform(5, 200, (1, 1)),
        "embarked": rng.choice(["S", "C", "Q"], (1, 1)),
    }


FEEDS = {
    "basic_pitch_nmp": lambda _, rng: {
        "serving_default_input_2:0": _note(rng, 43844, 22050).reshape(1, -1, 1)
    },
    "deeplab_v3_tflite": lambda path, _: {"sub_7": _pixels(path, 257, 257) / 127.5 - 1},
    "gesture_lstm": lambda _, rng: {
        "input": rng.normal(0, 0.03, (1, 16, 2)).cumsum(axis=1, dtype="f").reshape(1, 32),
        "score_threshold": np.array(0.5, np.float32),
    },
    "mnist_cntk": lambda path, _: {"Input3": _planes(path, 28, 28, "L")},
    "ppocr_v2_cls": lambda path, _: {"x": _planes(path, 192, 48) / 127.5 - 1},
    "silero_vad_16k_op15": lambda _, rng: {
        "input": _note(rng, 576, 16000)[None],
        "state": np.zeros((2, 1, 128), np.float32),
        "sr": np.array(16000),
    },
    "sklearn_titanic": lambda _, rng: _passenger(rng),
    "superres_prepost_op18": lambda path, _: {"image": _encoded(path)},
    "ultraface_rfb320": lambda path, _: {"input": (_planes(path, 320, 240) - 127) / 128},
    "yolox_nano": lambda path, _: {"images": _blue_first(path, 416)},
    "yunet_n_dynamic": lambda path, _: {"input": _blue_first(path, 160)},
}


_DETECTORS = ("ultraface_rfb320", "yolox_nano", "yunet_n_dynamic")


def _people(shared, split):
    """Pictures without people would leave nothing but noise in a face detector's scores."""
    coco = shared / "data" / "coco"

    def tallest_person(labels):
        boxes = map(str.split, labels.read_text().splitlines())
        return max((float(box[4]) for box in boxes if box[:1] == ["0"]), default=0)

    ranked = sorted(sorted((coco / "labels" / "val").iterdir()), key=tallest_person, reverse=True)
    return [coco / "images" / "val" / f"{labels.stem}.jpg" for labels in ranked[split::2]]


def feeds_for(name, shared, split, count):
    """Return `count` samples. The splits "train" and "val" share none."""
    number = ["train", "val"].index(split)
    rng = np.random.default_rng(number)
    if name in _DETECTORS:
        photos = _people(shared, number)
    else:
        photos = sorted((shared / "data" / "imagenet" / split).iterdir())
    return [FEEDS[name](path, rng) for path in photos[:count]]
