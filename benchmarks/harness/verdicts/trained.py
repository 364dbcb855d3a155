"""Small models, trained in seconds, for tasks that the shared data has no labels for.

The labels follow from how the data is made.
"""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, make_friedman1, make_multilabel_classification
from sklearn.metrics import f1_score

from harness.generative.clips import RECORDINGS, recorded
from harness.verdicts.case import Answers, Case, Maker, joined

_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


def shape_segmenter(path: Path, _: Path) -> Case:
    """Tells striped, checked and plain blobs from noise."""
    from torch import nn

    if not path.exists():
        rng = np.random.default_rng(0)
        images, masks = map(np.array, zip(*(_blobs(rng) for _ in range(640)), strict=True))
        layers = [nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        layers += [nn.Conv2d(32, 32, 3, 1, 2, 2), nn.ReLU(), nn.Conv2d(32, 4, 1)]
        layers.append(nn.Upsample(scale_factor=2, mode="bilinear"))
        _fit(path, layers, images, masks, nn.CrossEntropyLoss(), 300, 128)
    return Case(path, *files_of(path), 128, _LEVELS)


def regressor(kind: str) -> Maker:
    """Friedman's first function about an offset, or scikit-learn's digits from noisy ones."""

    def explained(answers: Answers) -> float:
        """R², in percent."""
        truth, found = joined(answers)
        return 100 * float(1 - np.square(found - truth).mean(0).sum() / truth.var(0).sum())

    def make(path: Path, _: Path) -> Case:
        from torch import nn

        if not path.exists():
            if kind == "friedman":
                x, y = make_friedman1(1800, 32, noise=0.5, random_state=0)
                y, layers = y[:, None], [nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.ReLU()]
                layers.append(nn.Linear(64, 1))
            else:
                y = load_digits().images[:, None] / 16
                x = y + np.random.default_rng(0).normal(0, 0.25, y.shape)
                layers = [nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1)]
                layers += [nn.ReLU(), nn.Conv2d(32, 1, 3, 1, 1)]
            _fit(path, layers, x, y, nn.MSELoss(), 2000, 300)
        return Case(path, *files_of(path), 300, _LEVELS, {}, explained)

    return make


def ranker(path: Path, data: Path) -> Case:
    """Friedman's function again, of which only the order counts."""
    from scipy.stats import spearmanr

    def correlation(answers: Answers) -> float:
        return 100 * float(spearmanr(*map(np.ravel, joined(answers))).statistic)

    return replace(
        regressor("friedman")(path, data), options={"task": "ranking"}, metric=correlation
    )


def tagger(kind: str) -> Maker:
    """Topics from counts of words, or the digits in a picture of three."""

    def macro_f1(answers: Answers) -> float:
        truth, scores = joined(answers)
        return 100 * float(f1_score(truth, scores >= 0.5, average="macro"))

    def make(path: Path, _: Path) -> Case:
        from torch import nn

        if not path.exists():
            if kind == "topics":
                x, y = make_multilabel_classification(
                    9000, 400, n_classes=24, length=200, random_state=0
                )
                x, layers = np.log1p(x), [nn.Linear(400, 128), nn.ReLU(), nn.Linear(128, 24)]
            else:
                digits, picks = (
                    load_digits(),
                    np.random.default_rng(0).integers(900, size=(9000, 3)),
                )
                picks[:1000] += 897  # Those that are scored are of other writers.
                x = np.concatenate(digits.images[picks.T] / 16, 2)[:, None]
                y = np.eye(10)[digits.target[picks]].max(1)
                layers = [nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 64, 8, 8), nn.ReLU()]
                layers += [nn.Conv2d(64, 10, 1), nn.MaxPool2d((1, 3)), nn.Flatten()]
            _fit(path, [*layers, nn.Sigmoid()], x, y, nn.BCELoss(), 3000, 1000)
        return Case(path, *files_of(path), 1000, _LEVELS, {}, macro_f1)

    return make


def spot_finder(kind: str) -> Maker:
    """Finds the spots of some colours in noise, as heat maps or as their coordinates."""
    count = 6 if kind == "wide maps" else 4

    def correct_points(answers: Answers) -> float:
        truth, found = joined(answers)
        if found.ndim == 4:
            peaks = (x.reshape(*x.shape[:2], -1).argmax(2) for x in (truth, found))
            truth, found = (np.stack(np.divmod(x, 16), 2) / 16 for x in peaks)
        return 100 * float(np.mean(np.linalg.norm(truth - found, axis=2) < 0.07))

    def make(path: Path, _: Path) -> Case:
        from torch import nn

        if not path.exists():
            rng, width = np.random.default_rng(count), 8 * count
            places = rng.uniform(0.2, 0.8, (count, 2)) + rng.normal(0, 0.08, (3000, count, 2))
            cells = (np.mgrid[:32, :32].transpose(1, 2, 0) + 0.5) / 32
            heat = np.exp(-np.square(cells - places[:, :, None, None]).sum(4) / 0.006)
            x = np.einsum("nkhw,kc->nchw", heat, np.vstack([np.eye(3), 1 - np.eye(3)])[:count])
            layers = [nn.Conv2d(3, width, 4, 2, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1)]
            layers += [nn.ReLU(), nn.Conv2d(width, count, 3, 1, 1)]
            y = heat.reshape(-1, count, 16, 2, 16, 2).mean((3, 5))
            if kind == "coordinates":
                y = places
                layers += [
                    nn.Flatten(),
                    nn.Linear(256 * count, 2 * count),
                    nn.Unflatten(1, (count, 2)),
                ]
            _fit(path, layers, x + rng.normal(0, 0.4, x.shape), y, nn.MSELoss(), 700, 300, 1e-3)
        return Case(path, *files_of(path), 300, _LEVELS, {}, correct_points)

    return make


def speech_denoiser(path: Path, _: Path) -> Case:
    """Its metric is the SDR in dB, on half seconds of the recorded clips."""
    import soundfile
    from torch import nn

    def distortion_ratio(answers: Answers) -> float:
        clean, found = joined(answers)
        return max(float(10 * np.log10(np.square(clean).sum() / np.square(clean - found).sum())), 0)

    if not path.exists():
        speech = np.concatenate([soundfile.read(file)[0] for file in recorded(RECORDINGS)])
        y = np.lib.stride_tricks.sliding_window_view(speech / speech.std(), 8192)[::2048, None]
        x = y + np.random.default_rng(0).normal(0, 0.3, y.shape)
        layers = [nn.Conv1d(1, 96, 64, 32), nn.Tanhshrink(), nn.Conv1d(96, 96, 1), nn.Tanhshrink()]
        _fit(path, [*layers, nn.ConvTranspose1d(96, 1, 64, 32)], x, y, nn.MSELoss(), 600, 64, 3e-3)
    return Case(path, *files_of(path), 60, _LEVELS, {}, distortion_ratio)


def _blobs(rng: np.random.Generator) -> tuple[Any, Any]:
    mask = Image.new("L", (48, 48))
    for x, y, radius, kind in rng.integers([6, 6, 5, 1], [42, 42, 12, 4], (3, 4)).tolist():
        ImageDraw.Draw(mask).circle((x, y), radius, kind)
    rows, columns = np.indices(mask.size)
    textures = np.array([rows * 0, rows % 2 * 2 - 1, (rows + columns) % 2 * 2 - 1, rows * 0 + 1])
    image = np.take_along_axis(textures, np.asarray(mask)[None], 0) + rng.normal(0, 2, (3, 48, 48))
    return image.astype(np.float32), np.asarray(mask, np.int64)


def _fit(
    path: Path,
    layers: list[Any],
    x: Any,
    y: Any,
    loss: Any,
    steps: int,
    scored: int,
    rate: float = 5e-3,
) -> None:
    """Write the model and its data. The first rows are for scoring, and it learns from the rest."""
    import torch

    x, y = x.astype(np.float32), y if y.ndim == 3 and y.dtype.kind == "i" else y.astype(np.float32)
    save_parts(path, {"x": x[scored : scored + 64]}, {"x": x[:scored], "label": y[:scored]})
    x, y = torch.as_tensor(x[scored:]), torch.as_tensor(y[scored:])
    torch.manual_seed(0)
    network = torch.nn.Sequential(*layers)
    for layer in (layer for layer in layers if hasattr(layer, "reset_parameters")):
        layer.reset_parameters()
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for _ in range(steps):
        batch = torch.randint(len(x), (16,))
        optimizer.zero_grad()
        loss(network(x[batch]), y[batch]).backward()
        optimizer.step()
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(network.eval(), (x[:1],), path, **names, external_data=False, verbose=False)


def files_of(path: Path) -> tuple[Path, Path]:
    """Return those of the data for calibration and for scoring."""
    return path.with_suffix(".calib.pickle"), path.with_suffix(".val.pickle")


def save_parts(path: Path, *parts: dict[str, Any]) -> None:
    for file, arrays in zip(files_of(path), parts, strict=True):
        file.write_bytes(pickle.dumps(arrays))
