"""A target's rules, which say what it would refuse, answer wrongly or run slowly."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

Severity = Literal["refused", "wrong", "slow"]
"""`wrong` is for what the runtime runs with no error, and answers wrongly."""


@dataclass(frozen=True)
class Breach:
    """What is wrong with a node, and then what to do about it."""

    message: str
    severity: Severity = "refused"
    falls_back: bool = False
    """Whether the runtime can leave the node to the CPU."""
    is_avoidable: bool = False
    """Whether it is the fault of one backend, so that the file is right on the runtime's others."""

    @property
    def fault(self) -> str:
        return self.message.partition(". ")[0].removesuffix(".")


@dataclass(frozen=True)
class Rules:
    """Those beyond what its `Support` says."""

    layers: Sequence[Callable[[ir.Node, str], Iterable[Breach]]] = ()
    """For a node in a precision. Planning avoids what these find, and `inspect` reports it."""
    nodes: Sequence[Callable[[ir.Node], Iterable[Breach]]] = ()
    graphs: Sequence[Callable[[ir.Model], Iterable[tuple[ir.Node, Breach]]]] = ()
    """Those that need to see how nodes follow each other, and their shapes."""
    files: Sequence[Callable[[ir.Model], Iterable[Breach]]] = ()
    """They get the model as it is stored, with its own functions and opset."""
    has_ort_optimizer: bool = False
    """Whether ONNX Runtime's default optimizations run first, with all their hazards."""


def reconversion(target: str) -> str:
    return f"Convert the float32 original with --target {target}."


def any_conversion(target: str) -> str:
    return f"Any conversion mends that, even --precision fp32 --target {target}."
