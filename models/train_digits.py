"""Train the demo model on scikit-learn's digits. Needs the `torch` extra.

python models/train_digits.py [FOLDER]

FOLDER gains digits_float.onnx, which takes normalized floats, and digits.onnx, which takes uint8.
"""

import argparse
from collections import Counter
from pathlib import Path

import torch
from digits_data import Data, digits
from torch import nn

import onnxq

MEAN, STD = 0.3, 0.38
EPOCHS = 30
BATCH = 64


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    """The basic block of a ResNet, so that the demo has an Add to convert."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, channels), nn.ReLU(), convolution(channels, channels)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.body(x))


def network() -> nn.Module:
    """Return seven convolutions and a classifier."""
    return nn.Sequential(
        *(convolution(1, 16), nn.ReLU(), Residual(16)),
        *(convolution(16, 32, stride=2), nn.ReLU(), Residual(32)),
        *(convolution(32, 48, stride=2), nn.ReLU()),
        *(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(48, 10)),
    )


def tensors(data: Data) -> tuple[torch.Tensor, torch.Tensor]:
    return (torch.tensor(data["input"]) / 255 - MEAN) / STD, torch.tensor(data["label"])


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH)[:steps]:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    model.eval()


def save_float(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (example,),
        input_names=["input"],
        output_names=["output"],
        dynamic_shapes=({0: "batch"},),
        opset_version=20,
        verbose=False,
    )
    graph = program.model.graph
    counts: Counter[str] = Counter()
    for node in graph:
        node.name = f"{node.op_type}_{counts[node.op_type]}"
        counts[node.op_type] += 1
    # The exporter records stack traces, with the paths of whoever ran it.
    outputs = [value for node in graph for value in node.outputs]
    for item in (graph, *graph, *graph.inputs, *graph.initializers.values(), *outputs):
        item.metadata_props.clear()
    program.save(path, external_data=False)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(__file__).parent, metavar="FOLDER"
    )
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The order of sums, and so the weights, depend on the thread count.
    training, (images, labels) = map(tensors, digits())
    model = network()
    train(model, *training)
    accuracy = (model(images).argmax(1) == labels).float().mean().item()

    save_float(model, images[:2], folder / "digits_float.onnx")
    onnxq.export(folder / "digits_float.onnx", mean=MEAN, std=STD).save(folder / "digits.onnx")
    print(f"Wrote digits_float.onnx and digits.onnx in {folder}: held-out top-1 {accuracy:.1%}")


if __name__ == "__main__":
    main()
