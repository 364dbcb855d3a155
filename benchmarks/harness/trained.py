"""Small models, trained in seconds, for tasks that the shared data has no labels for.

Each function writes the model, and returns its data for calibration and for scoring. The labels
follow from how the data is made.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw

_TOKENS = 48


def shape_segmenter(path: Path) -> tuple[Path, Path]:
    """Tells striped, checked and plain blobs from noise."""
    import torch
    from torch import nn

    if not path.exists():
        rng = np.random.default_rng(0)
        images, masks = map(np.array, zip(*(_blobs(rng) for _ in range(640)), strict=True))
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        layers += [nn.Conv2d(32, 32, 3, 1, 2, 2), nn.ReLU(), nn.Conv2d(32, 4, 1)]
        network = nn.Sequential(*layers, nn.Upsample(scale_factor=2, mode="bilinear"))
        _train(network, images[:512], masks[:512], nn.CrossEntropyLoss(), 300, path)
        _save(path, {"x": images[:64]}, {"x": images[512:], "label": masks[512:]})
    return _files(path)


def regressor(path: Path, kind: str) -> tuple[Path, Path]:
    """Friedman's first function about an offset, or scikit-learn's digits from noisy ones."""
    import torch
    from sklearn.datasets import load_digits, make_friedman1
    from torch import nn

    if not path.exists():
        torch.manual_seed(0)
        if kind == "friedman":
            x, y = make_friedman1(1800, 32, noise=0.5, random_state=0)
            y, layers = y[:, None], [nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.ReLU()]
            layers.append(nn.Linear(64, 1))
        else:
            y = load_digits().images[:, None] / 16
            x = y + np.random.default_rng(0).normal(0, 0.25, y.shape)
            layers = [nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU()]
            layers.append(nn.Conv2d(32, 1, 3, 1, 1))
        x, y = x.astype(np.float32), y.astype(np.float32)
        _train(nn.Sequential(*layers), x[300:], y[300:], nn.MSELoss(), 2000, path)
        _save(path, {"x": x[300:364]}, {"x": x[:300], "label": y[:300]})
    return _files(path)


def capital_tagger(
    path: Path, encoder: Path, name: str, training: list[list[str]], scoring: list[list[str]]
) -> tuple[Path, Path]:
    """A linear head on an uncased encoder, which tells the words that had a capital."""
    from sklearn.linear_model import LogisticRegression
    from tokenizers import Tokenizer

    if not path.exists():
        tokenizer = Tokenizer.from_pretrained(name)
        tokenizer.enable_truncation(_TOKENS)
        tokenizer.enable_padding(length=_TOKENS)
        first, second = (_tagged(tokenizer, x[:200]) for x in (training, scoring))
        tags, model = first.pop("label"), onnx.load(encoder)
        states = ort.InferenceSession(encoder).run(["last_hidden_state"], first)[0]
        head = LogisticRegression(C=0.1, max_iter=300).fit(states[tags >= 0], tags[tags >= 0])
        parts = {"head": head.coef_.T * [-0.5, 0.5], "bias": head.intercept_ * [-0.5, 0.5]}
        graph = model.graph
        graph.initializer.extend(
            numpy_helper.from_array(np.float32(x), k) for k, x in parts.items()
        )
        graph.node.append(helper.make_node("MatMul", ["last_hidden_state", "head"], ["product"]))
        graph.node.append(helper.make_node("Add", ["product", "bias"], ["y"]))
        del graph.output[:], model.metadata_props[:]
        graph.output.append(helper.make_tensor_value_info("y", 1, ["batch", "length", 2]))
        onnx.save(model, path)
        _save(path, first, second)
    return _files(path)


def _tagged(tokenizer: Any, sentences: list[list[str]]) -> dict[str, Any]:
    rows = tokenizer.encode_batch(sentences, is_pretokenized=True)
    tags = [
        [-100 if word is None else int(words[word][0].isupper()) for word in row.word_ids]
        for words, row in zip(sentences, rows, strict=True)
    ]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {name: np.array([getattr(row, key) for row in rows]) for name, key in fields.items()}
    return feed | {"label": np.array(tags)}


def _blobs(rng: np.random.Generator) -> tuple[Any, Any]:
    mask = Image.new("L", (48, 48))
    for x, y, radius, kind in rng.integers([6, 6, 5, 1], [42, 42, 12, 4], (3, 4)).tolist():
        ImageDraw.Draw(mask).circle((x, y), radius, kind)
    rows, columns = np.indices(mask.size)
    textures = np.array([rows * 0, rows % 2 * 2 - 1, (rows + columns) % 2 * 2 - 1, rows * 0 + 1])
    image = np.take_along_axis(textures, np.asarray(mask)[None], 0) + rng.normal(0, 2, (3, 48, 48))
    return image.astype(np.float32), np.asarray(mask, np.int64)


def _train(network: Any, x: Any, y: Any, loss: Any, steps: int, path: Path) -> None:
    import torch

    x, y = torch.as_tensor(x), torch.as_tensor(y)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(steps):
        batch = torch.randint(len(x), (16,))
        optimizer.zero_grad()
        loss(network(x[batch]), y[batch]).backward()
        optimizer.step()
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(network.eval(), (x[:1],), path, **names, external_data=False, verbose=False)


def _files(path: Path) -> tuple[Path, Path]:
    return path.with_suffix(".calib.pickle"), path.with_suffix(".val.pickle")


def _save(path: Path, *parts: dict[str, Any]) -> None:
    for file, arrays in zip(_files(path), parts, strict=True):
        file.write_bytes(pickle.dumps(arrays))
