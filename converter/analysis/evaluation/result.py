"""What `eval` found."""

from dataclasses import asdict, dataclass
from typing import Any

from onnxq.analysis.figures import Figures


@dataclass(frozen=True)
class ModelScore(Figures):
    """The figures of one model. Shares are in percent, and comparisons are with the first model."""

    path: str | None
    """None for a `ModelProto`."""
    latency_ms: float
    """The median time of one batch."""
    throughput: float
    """Rows a second."""
    size_bytes: int
    top1: float | None = None
    top5: float | None = None
    map: float | None = None
    miou: float | None = None
    wer: float | None = None
    metric: float | None = None
    """These are against the labels. A task fills in its own, and a user's gives `metric`."""
    perplexity: float | None = None
    f1: float | None = None
    prompt_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None
    keypoint_map: float | None = None
    mask_map: float | None = None


@dataclass(frozen=True)
class Evaluation:
    """Models side by side, in the order given."""

    models: tuple[ModelScore, ...]
    samples: int
    batch_size: int
    """The rows in the batch that was timed."""
    provider: str = "CPU"
    label_problem: str | None = None
    """Why the labels do not fit the first model. Its rivals' metrics then say nothing."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"models": [asdict(model) for model in self.models]}
