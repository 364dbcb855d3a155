"""A detector of drawn rings and of points on them, trained in a minute, in Ultralytics' layout."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image, ImageDraw

from harness.verdicts.case import Case, Maker, exported

_SIDE, _STRIDE, _CLASSES = 64, 8, 3


def detector(seed: int, *, points: int = 0, noise: int = 25) -> Maker:
    def make(path: Path, _: Path) -> Case:
        folders = [path.with_suffix(f".{part}") for part in ("calib", "val")]
        if not path.exists():
            rng = np.random.default_rng(seed)
            scenes = [_scene(rng, points, noise) for _ in range(2264)]
            for folder, part in zip(folders, (scenes[:64], scenes[64:264]), strict=True):
                _save(folder, part)
            _train(raw := path.with_stem(f"{path.stem}_float"), scenes[264:], points)
            exported(path, raw, std=1.0)
        return Case(path, *(x / "images" for x in folders), 200, (0.02, 0.05, 0.1, 0.2, 0.4))

    return make


def _scene(rng: np.random.Generator, points: int, noise: int) -> tuple[Any, Any]:
    """Return pixels, and each ring's class, centre, size and points, as shares."""
    image, rows = Image.new("RGB", (_SIDE, _SIDE), "grey"), []
    turns = np.linspace(0, 2 * np.pi, points, endpoint=False)
    for corner in rng.permutation(4)[:2]:
        kind, size = rng.integers(_CLASSES), rng.uniform(0.2, 0.45, 2)
        centre = 0.25 + np.array(divmod(corner, 2)) / 2 + rng.uniform(-0.06, 0.06, 2)
        box = np.concatenate([centre - size / 2, centre + size / 2]) * _SIDE
        colour = tuple(128 + 50 * (channel == kind) for channel in range(3))
        ImageDraw.Draw(image).ellipse(box.tolist(), outline=colour, width=3)
        places = centre + size / 2 * np.stack([np.cos(turns), np.sin(turns)], 1)
        rows.append([kind, *centre, *size, *places.clip(0, 1).flat])
    return (np.asarray(image) + rng.normal(0, noise, (_SIDE, _SIDE, 3))).clip(0, 255).astype(
        np.uint8
    ), np.array(rows)


def _save(folder: Path, scenes: list[tuple[Any, Any]]) -> None:
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, (pixels, rows) in enumerate(scenes):
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")


def _train(path: Path, scenes: list[tuple[Any, Any]], points: int) -> None:
    import torch
    from torch import nn

    cells = torch.tensor(np.mgrid[:_STRIDE, :_STRIDE][::-1].reshape(2, -1) + 0.5).float() * _STRIDE

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            shapes = [
                (3, 16, 4, 2, 1),
                (16, 32, 4, 2, 1),
                (32, 48, 4, 2, 1),
                *[(48, 48, 3, 1, 1)] * 2,
            ]
            body = (x for shape in shapes for x in (nn.Conv2d(*shape), nn.SiLU()))
            self.layers = nn.Sequential(*body, nn.Conv2d(48, 4 + _CLASSES + 2 * points, 1))

        def forward(self, images: Any) -> Any:
            raw = self.layers(8 * images - 4).flatten(2)
            offsets, sizes, scores, places = raw.split([2, 2, _CLASSES, 2 * points], 1)
            boxes = cells + _STRIDE * offsets, 20 * sizes.exp()
            places = [cells.repeat(points, 1) + _STRIDE * places] * bool(points)
            return torch.cat([*boxes, (scores - 3).sigmoid(), *places], 1)

    images = torch.tensor(np.array([x for x, _ in scenes])).permute(0, 3, 1, 2)
    rows = torch.tensor(np.array([x for _, x in scenes])).float()
    torch.manual_seed(0)
    optimizer = torch.optim.Adam((network := Network()).parameters(), 3e-3)
    for step in range(900):
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, 3 - step / 300)
        batch = torch.randint(len(images), (16,))
        found, truth = network(images[batch] / 255), rows[batch, :, 1:, None] * _SIDE
        is_near = ((truth[:, :, :2] - cells).abs().amax(2) < 6).float()
        kinds = nn.functional.one_hot(rows[batch, :, 0].long(), _CLASSES).float()
        scores = found[:, 4 : 4 + _CLASSES]
        loss = 30 * nn.functional.binary_cross_entropy(scores, kinds.transpose(1, 2) @ is_near)
        places = torch.cat([found[:, :4], found[:, 4 + _CLASSES :]], 1)
        loss += ((places[:, None] - truth).abs().mean(2) * is_near).sum() / is_near.sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.onnx.export(network.eval(), (images[:1] / 255,), path, external_data=False, verbose=False)
    entries = {"task": "pose", "kpt_shape": f"[{points}, 2]"} if points else {"task": "detect"}
    onnx.helper.set_model_props(model := onnx.load(path), entries | {"names": "['r', 'g', 'b']"})
    onnx.save(model, path)
