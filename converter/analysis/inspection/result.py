"""What `inspect` found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from onnxq.generation.graphs import joined, prefixed
from onnxq.targets.rules import Severity

# From the best to the worst.
STATUSES = ("runs", "runs partly on the CPU", "answers wrongly", "does not load")
RUNS, RUNS_PARTLY, ANSWERS_WRONGLY, DOES_NOT_LOAD = STATUSES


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
    """One thing that a target would refuse, get wrong or run slowly, with its nodes."""

    severity: Severity
    message: str
    nodes: list[str]
    falls_back: bool = False
    """Whether the runtime can leave these nodes to the CPU."""


@dataclass(frozen=True)
class RuntimeFit:
    """What a target's rules make of the whole model, with the first reason and its node."""

    target: str
    status: str
    reason: str | None = None
    node: str | None = None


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
    runtimes: list[RuntimeFit] = field(default_factory=list)
    """One for each target, if none was named."""

    @classmethod
    def of_graphs(cls, parts: Mapping[str, "Inspection"]) -> "Inspection":
        """Join those of a folder's graphs, given what each graph's names are to start with."""
        fits = ([prefixed(x, prefix) for x in part.runtimes] for prefix, part in parts.items())
        every, sizes = parts.values(), Counter[str]()
        for part in every:
            sizes.update(part.size_by_type)
        return replace(
            max(every, key=lambda part: (part.opset, part.ir_version)),
            inputs=joined(parts, "inputs"),
            outputs=joined(parts, "outputs"),
            parameters=sum(part.parameters for part in every),
            macs=sum(part.macs for part in every),
            assumptions=[f"{p} {x}".strip() for p, part in parts.items() for x in part.assumptions],
            size_bytes=sum(part.size_bytes for part in every),
            size_by_type=dict(sizes.most_common()),
            layers=joined(parts, "layers"),
            problems=[
                replace(x, nodes=[prefix + node for node in x.nodes])
                for prefix, part in parts.items()
                for x in part.problems
            ],
            runtimes=[
                max(by_graph, key=lambda x: STATUSES.index(x.status))
                for by_graph in zip(*fits, strict=True)
            ],
        )

    @property
    def is_refused(self) -> bool:
        return any(problem.severity == "refused" for problem in self.problems)

    @property
    def answers_wrongly(self) -> bool:
        return any(problem.severity == "wrong" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        """Return what `onnxq inspect --json` prints."""
        return asdict(self)
