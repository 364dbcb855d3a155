"""The models that are measured, and their data, made in the cache on first use."""

import csv
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from harness.process import ONNXQ, Command, CommandError, run, say
from onnxq.data.draw import Draw

Kind = Literal["cnn", "transformer", "language"]

# 128 to calibrate on, 32 that onnxq holds out to verify its result, and 16 for its trials.
CALIBRATION_FILE_SAMPLES = 176
_RECIPES = Path(__file__).resolve().parents[2] / "models"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_BERT_NER = "dslim/bert-base-NER"
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass(frozen=True)
class Workload:
    """A float32 model, with one pickle to calibrate on and another to score on."""

    name: str
    kind: Kind
    model: Path
    calibration: Path
    validation: Path
    eval_samples: int
    """How many samples a quick run scores."""


@dataclass(frozen=True)
class _Exported:
    source: str
    kind: Kind
    calibration: str
    validation: str
    eval_samples: int


@dataclass(frozen=True)
class _ThirdParty:
    """A depthwise image network, whose input is `(pixels - centre) / spread`."""

    input: str
    width: int
    height: int
    centre: float = 0
    spread: float = 1
    is_bgr: bool = False
    channels_last: bool = False
    is_on_coco: bool = False
    """Whether it gets COCO's images, in the corner of a grey canvas, rather than ImageNet's."""


_IMAGENET = ("imagenet_calib", "imagenet_val")
_EXPORTED = {
    "resnet18": _Exported("timm:resnet18.a1_in1k", "cnn", *_IMAGENET, 200),
    "resnet50": _Exported("timm:resnet50.a1_in1k", "cnn", *_IMAGENET, 200),
    "mobilenetv2": _Exported("timm:mobilenetv2_100.ra_in1k", "cnn", *_IMAGENET, 500),
    "mobilenetv3": _Exported("timm:mobilenetv3_large_100.ra_in1k", "cnn", *_IMAGENET, 500),
    "efficientnet": _Exported("timm:efficientnet_b0.ra_in1k", "cnn", *_IMAGENET, 500),
    "distilbert": _Exported(f"hf:{_DISTILBERT}", "transformer", "sst2_calib", "sst2_dev", 872),
    "vit": _Exported("hf:google/vit-base-patch16-224", "transformer", *_IMAGENET, 64),
    "dinov2": _Exported("hf:facebook/dinov2-small", "transformer", *_IMAGENET, 32),
    "minilm": _Exported(f"hf:{_MINILM}", "transformer", "minilm_calib", "minilm_dev", 200),
    "bert_ner": _Exported(f"hf:{_BERT_NER}", "transformer", "ner_calib", "ner_dev", 100),
    "mobilenetv3_small": _Exported("timm:mobilenetv3_small_100.lamb_in1k", "cnn", *_IMAGENET, 500),
    "distilgpt2": _Exported(
        "hf:distilbert/distilgpt2", "language", "wikitext_calib", "wikitext_test", 32
    ),
}
_THIRD_PARTY = {
    "deeplab_v3_tflite": _ThirdParty("sub_7", 257, 257, 127.5, 127.5, channels_last=True),
    "ultraface_rfb320": _ThirdParty("input", 320, 240, 127, 128),
    "yolox_nano": _ThirdParty("images", 416, 416, is_bgr=True, is_on_coco=True),
    "yunet_n_dynamic": _ThirdParty("input", 320, 320, is_bgr=True),
}
_THIRD_PARTY_EVAL_SAMPLES = 128
_CANVAS = (114, 114, 114)

NAMES = (*_EXPORTED, *_THIRD_PARTY)

# Each pickle's recipe: the script and its kind, the file under shared/data, and the flags.
_FIRST = f"--count {CALIBRATION_FILE_SAMPLES}"
_PICKLES = {
    "imagenet_calib": ("imagenet_data.py", "imagenet/train.csv", _FIRST),
    "imagenet_train": ("imagenet_data.py", "imagenet/train.csv", "--all"),
    "imagenet_val": ("imagenet_data.py", "imagenet/val.csv", "--all --labels"),
    "sst2_calib": ("text_data.py sst2", "text/sst2_train.tsv", _FIRST),
    "sst2_dev": ("text_data.py sst2", "text/sst2_dev.tsv", "--all --labels"),
    "minilm_calib": ("text_data.py sst2", "text/sst2_train.tsv", f"{_FIRST} --tokenizer {_MINILM}"),
    "minilm_dev": ("text_data.py sst2", "text/sst2_dev.tsv", f"--all --tokenizer {_MINILM}"),
    "ner_calib": ("text_data.py sst2", "text/sst2_train.tsv", f"{_FIRST} --tokenizer {_BERT_NER}"),
    "ner_dev": ("text_data.py sst2", "text/sst2_dev.tsv", f"--all --tokenizer {_BERT_NER}"),
    "wikitext_calib": ("text_data.py wikitext", "text/wikitext2_valid.txt", _FIRST),
    "wikitext_test": ("text_data.py wikitext", "text/wikitext2_test.txt", "--all"),
}


def workload(name: str, cache: Path, shared: Path) -> Workload:
    """Return the workload of that name, first making any file that `cache` lacks."""
    cache.mkdir(parents=True, exist_ok=True)
    data = shared / "data"
    if network := _THIRD_PARTY.get(name):
        calibration, validation = cache / f"{name}_calib.pickle", cache / f"{name}_val.pickle"
        _write_images(calibration, data, "train", CALIBRATION_FILE_SAMPLES, network)
        _write_images(validation, data, "val", _THIRD_PARTY_EVAL_SAMPLES, network)
        model = data / "third_party_models" / f"{name}.onnx"
        return Workload(name, "cnn", model, calibration, validation, _THIRD_PARTY_EVAL_SAMPLES)
    spec = _EXPORTED[name]
    model = _made(cache / f"{name}.onnx", [*ONNXQ, "export", spec.source])
    calibration, validation = (pickled(n, cache, data) for n in (spec.calibration, spec.validation))
    return Workload(name, spec.kind, model, calibration, validation, spec.eval_samples)


def as_drawn(calibration: Path) -> Path:
    """Return a copy from which onnxq draws the samples in the order that `calibration` has them."""
    path = calibration.with_suffix(".drawn.pickle")
    if not path.exists():
        arrays = pickle.loads(calibration.read_bytes())
        turns = np.argsort([*Draw().order(min(map(len, arrays.values())))])
        path.write_bytes(pickle.dumps({name: array[turns] for name, array in arrays.items()}))
    return path


def pickled(name: str, cache: Path, data: Path) -> Path:
    recipe, source, flags = _PICKLES[name]
    script, *kind = recipe.split()
    command = [sys.executable, _RECIPES / script, *kind, data / source, *flags.split()]
    return _made(cache / f"{name}.pickle", command)


def _made(path: Path, command: Command) -> Path:
    if not path.exists():
        say(f"Making {path}")
        log = path.parent / "logs" / f"{path.name}.log"
        try:
            run([*command, "-o", path], log)
        except CommandError as error:
            sys.exit(f"Could not make {path}: {error} See {log}.")
    return path


def _write_images(path: Path, data: Path, split: str, count: int, network: _ThirdParty) -> None:
    if path.exists():
        return
    source = data / (f"coco/images/{split}" if network.is_on_coco else f"imagenet/{split}.csv")
    if not source.exists():
        sys.exit(f"Could not make {path}: {source} is missing. Check --shared.")
    say(f"Making {path}")
    if network.is_on_coco:
        files = sorted(source.iterdir())
    else:
        with source.open(newline="", encoding="utf-8-sig") as file:
            files = [source.parent / row["file"] for row in csv.DictReader(file)]
    images = np.array([_image(file, network) for file in files[:count]])
    path.write_bytes(pickle.dumps({network.input: images}))


def _image(path: Path, network: _ThirdParty) -> NDArray[np.float32]:
    with Image.open(path) as image:
        size, rgb = (network.width, network.height), image.convert("RGB")
    if network.is_on_coco:
        resized = ImageOps.pad(rgb, size, color=_CANVAS, centering=(0, 0))
    else:
        resized = rgb.resize(size)
    pixels = (np.asarray(resized, np.float32) - network.centre) / network.spread
    pixels = pixels[..., ::-1] if network.is_bgr else pixels
    return pixels if network.channels_last else pixels.transpose(2, 0, 1)
