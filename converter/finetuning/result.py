"""What `onnxq.finetune` returns: a conversion, and what training did for it."""

from dataclasses import asdict, dataclass
from typing import Any

from onnxq.conversion.result import Conversion
from onnxq.io.remote.urls import Name


@dataclass(frozen=True)
class Score:
    """Of a file's model in ONNX Runtime, on the held-out samples."""

    loss: float | None
    sqnr_db: float | None
    top1: float | None
    top5: float | None


@dataclass(frozen=True)
class Training:
    objective: str
    has_labels: bool
    """Whether top-1 and top-5 are against labels, rather than the float model's best class."""
    init: str | None
    """The checkpoint whose weights stand for the float model, in every figure too."""
    steps: int
    best_step: int
    kept_start: bool
    start: Score
    result: Score
    torch_sqnr_db: float | None
    """How close the PyTorch network is to the result; None if there is no error or no training."""
    training_samples: int
    samples_per_second: float | None
    processes: int


class Finetuning(Conversion):
    """A trained model that passed verification. It is not written until `save`."""

    def __init__(self, conversion: Conversion, training: Training, *, writes: bool) -> None:
        vars(self).update(vars(conversion))
        self.training, self.writes = training, writes

    def save(self, path: Name, *, force: bool = False) -> None:
        """Write the model, whole or not at all. Of several processes, only rank 0 `writes`."""
        if self.writes:
            super().save(path, force=force)

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq finetune --json` prints."""
        return super().to_dict() | {"training": asdict(self.training)}
