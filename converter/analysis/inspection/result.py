"""What `inspect` found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Severity = Literal["refused", "slow"]


@dataclass(frozen=True)
class Port:
    """An input or an output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None] | None
    """A dynamic size is its name, or None; the whole is None when the rank is unknown."""


@dataclass(frozen=True)
class LayerFacts:
    name: str
    alias: str
    op: str
    precision: str
    macs: int | None
    """For one run of the layer; None where its sizes cannot be worked out."""


@dataclass(frozen=True)
class Problem:
    """One thing that a target would refuse or run slowly, with every node that shows it."""

    severity: Severity
    message: str
    nodes: list[str]


@dataclass(frozen=True)
class Inspection:
    inputs: list[Port]
    outputs: list[Port]
    opset: int
    parameters: int
    macs: int
    assumptions: list[str]
    """What `macs` rests on, and what it leaves out."""
    size_bytes: int
    size_by_type: dict[str, int]
    """The bytes of the stored tensors, largest first."""
    layers: list[LayerFacts]
    target: str | None
    problems: list[Problem]
    ir_version: int = 0
    oldest_onnxruntime: str | None = None

    @property
    def is_refused(self) -> bool:
        return any(problem.severity == "refused" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq inspect --json` prints."""
        return asdict(self)
