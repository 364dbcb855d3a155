"""What `onnxq.batch` returns."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from onnxq.batching.spreadsheet import as_csv

Status = Literal["done", "cached", "failed", "pending"]


@dataclass(frozen=True)
class JobResult:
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
    agreement: float | None = None
    sqnr_db: float | None = None
    """Of the worst output; also None when there is no error at all."""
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
    rows = (asdict(job) | {"warnings": " ".join(job.warnings)} for job in batch.jobs)
    return as_csv([column.name for column in fields(JobResult)], (row.values() for row in rows))
