"""What the benchmark needs of one model, which is made in the cache on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import onnxq
from harness.process import say
from onnxq.data.batches import Batch

Answers = Sequence[tuple[Batch, dict[str, Any]]]


@dataclass(frozen=True)
class Case:
    model: Path
    calibration: Path
    validation: Path
    samples: int
    noise_levels: tuple[float, ...]
    options: dict[str, Any] = field(default_factory=dict)
    metric: Callable[[Answers], float] | None = None
    """For a task to which `eval` gives none. Higher is better."""
    calibration_samples: int = 32
    is_peer_static: bool = True
    """Whether ONNX Runtime's quantizer gets data. It cannot feed a folder, for one."""


Maker = Callable[[Path, Path], Case]
"""It takes the model's path and the folder of shared data."""


def exported(path: Path, source: object, **options: Any) -> Path:
    if not path.exists():
        say(f"Making {path}")
        onnxq.export(source, **options).save(path)
    return path


def sentences_in(file: Path) -> list[list[str]]:
    sentences = (
        x.split() for line in file.read_text("utf-8").splitlines() for x in line.split(" . ")
    )
    return [words for words in sentences if 16 <= len(words) <= 40 and "<unk>" not in words]


def recall(answers: Answers) -> float:
    outputs = (next(iter(found.values())) for _, found in answers)
    vectors = np.nan_to_num([x.reshape(-1, x.shape[-1]).mean(0) for x in outputs])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
    nearest = (vectors @ vectors.T - 3 * np.eye(len(vectors))).argmax(1)
    return 100 * float(np.mean(nearest == np.arange(len(vectors)) ^ 1))


def joined(answers: Answers) -> tuple[Any, Any]:
    """Return the labels and the first output, of all rows."""
    outputs = [next(iter(found.values())) for _, found in answers]
    return np.concatenate([batch.labels for batch, _ in answers]), np.concatenate(outputs)
