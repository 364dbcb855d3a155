"""Two or more models of each task, with labelled data, made in the cache on first use."""

import csv
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image, ImageDraw

import onnxq
from harness import trained
from harness.process import say
from onnxq.data.batches import Batch

Answers = Sequence[tuple[Batch, dict[str, Any]]]

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_GPT2 = "distilbert/distilgpt2"
# COCO's number of each Pascal VOC class, from aeroplane to tvmonitor.
_VOC = (4, 1, 14, 8, 39, 5, 2, 15, 56, 19, 60, 16, 17, 3, 0, 58, 18, 57, 6, 62)


@dataclass(frozen=True)
class Case:
    model: Path
    calibration: Path
    validation: Path
    samples: int
    noise_levels: tuple[float, ...]
    options: dict[str, Any] = field(default_factory=dict)
    metric: Callable[[Answers], float] | None = None
    """For a task to which `eval` gives none."""
    calibration_samples: int = 32


@dataclass(frozen=True)
class Recipe:
    half: str
    """`fit` for the models that the thresholds were set on, and `test` for the others."""
    make: Callable[[Path, Path], Case]
    """It takes the model's path and the folder of shared data."""


def case_named(name: str, cache: Path, shared: Path) -> Case:
    (folder := cache / "verdicts").mkdir(parents=True, exist_ok=True)
    return CASES[name].make(folder / f"{name}.onnx", shared / "data")


def _exported(path: Path, source: object, **options: Any) -> Path:
    if not path.exists():
        say(f"Making {path}")
        onnxq.export(source, **options).save(path)
    return path


def _imagenet(source: str, levels: tuple[float, ...]) -> Callable[[Path, Path], Case]:
    def make(path: Path, data: Path) -> Case:
        tables = (data / "imagenet" / name for name in ("train.csv", "val.csv"))
        return Case(_exported(path, source), *tables, 300, levels, {"resize": "none"})

    return make


def _sst2(path: Path, data: Path) -> Case:
    tables = (data / "text" / name for name in ("sst2_train.tsv", "sst2_dev.tsv"))
    return Case(_exported(path, f"hf:{_SST2}"), *tables, 300, (0.2, 0.6, 1.2))


def _yolox(path: Path, data: Path) -> Case:
    source = data / "third_party_models/yolox_nano.onnx"
    _exported(path, source, std="1/255", fit="letterbox-corner", bgr=True)
    return Case(path, data / "coco/images/train", data / "coco/images/val", 128, (0.02, 0.05, 0.1))


def _detr(path: Path, data: Path) -> Case:
    _exported(path, "hf:facebook/detr-resnet-50", size=320)
    images = data / "coco/images"
    return Case(path, images / "train", images / "val", 48, (0.05, 0.2), calibration_samples=12)


def _deeplab(path: Path, data: Path) -> Case:
    """Its masks are COCO's boxes, filled. They are coarse, but no model made them."""
    source, masks = data / "third_party_models/deeplab_v3_tflite.onnx", path.with_suffix(".masks")
    _exported(path, source, mean=0.5, std=0.5, fit="stretch")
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
    return Case(path, images / "train", images / "val", 128, (0.02, 0.06, 0.15), {"labels": masks})


def _shapes(path: Path, _: Path) -> Case:
    return Case(path, *trained.shape_segmenter(path), 128, (0.05, 0.2, 0.5))


def _sentences(file: Path) -> list[list[str]]:
    sentences = (
        x.split() for line in file.read_text("utf-8").splitlines() for x in line.split(" . ")
    )
    return [words for words in sentences if 16 <= len(words) <= 40 and "<unk>" not in words]


def _minilm(path: Path, data: Path) -> Case:
    """Each sentence comes as two halves that share four words, and each should find the other."""
    sentences = _sentences(data / "text/wikitext2_test.txt")
    halves = ((x[: len(x) // 2 + 2], x[len(x) // 2 - 2 :]) for x in sentences)
    lines = (" ".join(half) for pair in halves for half in pair)
    (pairs := path.with_suffix(".txt")).write_text("\n".join(lines), "utf-8")
    _exported(path, f"hf:{_MINILM}")
    return Case(path, data / "text/sst2_train.tsv", pairs, 400, (0.1, 0.4, 0.9), {}, _recall)


def _image_embedder(path: Path, data: Path) -> Case:
    """Each image comes as two corners that overlap a little, and each should find the other."""
    if not path.exists():
        classifier = onnx.load(
            _exported(path.with_stem("mobilenetv3"), "timm:mobilenetv3_large_100")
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
    return Case(path, data / "imagenet/train.csv", pairs, 300, (0.02, 0.06, 0.15), {}, _recall)


def _recall(answers: Answers) -> float:
    outputs = (next(iter(found.values())) for _, found in answers)
    vectors = np.nan_to_num([x.reshape(-1, x.shape[-1]).mean(0) for x in outputs])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
    nearest = (vectors @ vectors.T - 3 * np.eye(len(vectors))).argmax(1)
    return 100 * float(np.mean(nearest == np.arange(len(vectors)) ^ 1))


def _tagger(path: Path, data: Path) -> Case:
    encoder = _exported(path.with_stem("minilm"), f"hf:{_MINILM}")
    texts = (_sentences(data / f"text/wikitext2_{part}.txt") for part in ("valid", "test"))
    return Case(path, *trained.capital_tagger(path, encoder, _MINILM, *texts), 200, (0.1, 0.4, 0.9))


def _next_token(path: Path, data: Path) -> Case:
    """A language model tags each token with the next."""
    from tokenizers import Tokenizer

    files = [path.with_suffix(f".{part}.pickle") for part in ("valid", "test")]
    for file in files:
        text = (data / f"text/wikitext2_{file.suffixes[0][1:]}.txt").read_text("utf-8")
        ids = np.array(Tokenizer.from_pretrained(_GPT2).encode(text).ids[: 48 * 65]).reshape(48, 65)
        feed = {"input_ids": ids[:, :-1], "attention_mask": np.ones_like(ids[:, 1:])}
        file.write_bytes(pickle.dumps(feed | {"label": ids[:, 1:]}))
    return Case(_exported(path, f"hf:{_GPT2}"), *files, 48, (0.1, 0.5), calibration_samples=16)


def _regressor(kind: str) -> Callable[[Path, Path], Case]:
    def make(path: Path, _: Path) -> Case:
        return Case(path, *trained.regressor(path, kind), 300, (0.02, 0.1, 0.4), {}, _explained)

    return make


def _explained(answers: Answers) -> float:
    """R², in percent."""
    truth = np.concatenate([batch.labels for batch, _ in answers])
    found = np.concatenate([outputs["y"] for _, outputs in answers]).reshape(truth.shape)
    return 100 * float(1 - np.square(found - truth).mean(0).sum() / truth.var(0).sum())


CASES = {
    "resnet18": Recipe("fit", _imagenet("timm:resnet18.a1_in1k", (0.05, 0.15, 0.3))),
    "yolox_nano": Recipe("fit", _yolox),
    "shapes": Recipe("fit", _shapes),
    "minilm": Recipe("fit", _minilm),
    "capitals": Recipe("fit", _tagger),
    "friedman": Recipe("fit", _regressor("friedman")),
    "mobilenetv3": Recipe("test", _imagenet("timm:mobilenetv3_large_100", (0.02, 0.06, 0.15))),
    "distilbert": Recipe("test", _sst2),
    "detr": Recipe("test", _detr),
    "deeplab_v3": Recipe("test", _deeplab),
    "image_embedder": Recipe("test", _image_embedder),
    "distilgpt2": Recipe("test", _next_token),
    "denoiser": Recipe("test", _regressor("denoiser")),
}
