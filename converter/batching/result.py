"""What `onnxq.batch` returns."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from onnxq.analysis.figures import METRICS, Figures
from onnxq.batching.spreadsheet import as_csv

Status = Literal["done", "cached", "failed", "pending"]
_LATER = (
    *("f1", "original_f1", "criterion", "doubt"),
    *("keypoint_map", "original_keypoint_map", "mask_map", "original_mask_map", "verified_with"),
)


@dataclass(frozen=True)
class JobResult(Figures):
    """One job. A figure that was not measured is None, and shares are in percent."""

    output: str
    status: Status
    """`pending` is only seen in a dry run."""
    model: str
    """The original, or the source that was exported."""
    precision: str | None = None
    loss: str | None = None
    top1: float | None = None
    original_top1: float | None = None
    top5: float | None = None
    original_top5: float | None = None
    samples: int | None = None
    verified_on: str | None = None
    """Where those samples are from: `eval_data`, or else as `convert` says."""
    size_bytes: int | None = None
    original_size_bytes: int | None = None
    latency_ms: float | None = None
    original_latency_ms: float | None = None
    seconds: float | None = None
    """What the work took, whenever it was done."""
    log: str | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    map: float | None = None
    original_map: float | None = None
    miou: float | None = None
    original_miou: float | None = None
    metric: float | None = None
    original_metric: float | None = None
    perplexity: float | None = None
    original_perplexity: float | None = None
    wer: float | None = None
    original_wer: float | None = None
    label_problem: str | None = None
    """Why the labels of `eval_data` do not fit the original."""
    f1: float | None = None
    original_f1: float | None = None
    keypoint_map: float | None = None
    original_keypoint_map: float | None = None
    mask_map: float | None = None
    original_mask_map: float | None = None

    def metrics(self) -> dict[str, tuple[float, float]]:
        """Return each metric that was measured, of the original and of the result."""
        pairs = {key: (getattr(self, f"original_{key}"), getattr(self, key)) for key in METRICS}
        return {key: pair for key, pair in pairs.items() if None not in pair}


@dataclass(frozen=True)
class Batch:
    """The jobs in the order of the file."""

    jobs: tuple[JobResult, ...]

    @property
    def failed(self) -> list[JobResult]:
        return [job for job in self.jobs if job.status == "failed"]

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq batch --json` prints."""
        return {"jobs": [asdict(job) for job in self.jobs]}


def csv_of(batch: Batch) -> bytes:
    """Spreadsheets refer to columns by their place, so newer figures go last."""
    names = [x.name for x in fields(JobResult) if x.name not in ("texts", "heads", *_LATER)]
    names += _LATER
    own = names[names.index("output") : names.index("perplexity")]
    middle = own.index("samples")
    header = [*dict.fromkeys([*own[:middle], "agreement", "sqnr_db", *own[middle:], *names])]
    rows = (
        asdict(job)
        | {"warnings": " ".join(job.warnings), "verified_with": str(job.verified_with or "")}
        for job in batch.jobs
    )
    return as_csv(header, ([row[name] for name in header] for row in rows))
