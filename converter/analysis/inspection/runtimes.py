"""Where a model runs: one answer for each target, by its rules."""

from collections.abc import Iterable

import onnx_ir as ir

from onnxq.analysis.inspection.refusals import Finding, findings
from onnxq.analysis.inspection.result import (
    ANSWERS_WRONGLY,
    DOES_NOT_LOAD,
    RUNS,
    RUNS_PARTLY,
    STATUSES,
    RuntimeFit,
)
from onnxq.passes.core.graph import name_of
from onnxq.targets.names import TARGETS, target_named
from onnxq.targets.rules import Breach

# What a node with missing or mistyped parts raises. Other commands have a runtime refuse it first.
MALFORMED = (AssertionError, LookupError, TypeError, ValueError, ir.passes.PassError)
MALFORMED_REASON = "A node lacks an input or an attribute of its operator."


def runtime_fits(source: ir.Model, flat: ir.Model) -> list[RuntimeFit]:
    return [_fit(name, findings(source, flat, target_named(name))) for name in TARGETS]


def _fit(target: str, found: Iterable[Finding]) -> RuntimeFit:
    fit = RuntimeFit(target, RUNS)
    try:
        for node, breach in found:
            if STATUSES.index(status := _status(breach)) > STATUSES.index(fit.status):
                fit = RuntimeFit(
                    target, status, f"{breach.fault}.", name_of(node) if node else None
                )
            if status == DOES_NOT_LOAD:
                break
    except MALFORMED:
        return RuntimeFit(target, DOES_NOT_LOAD, MALFORMED_REASON)
    return fit


def _status(breach: Breach) -> str:
    if breach.falls_back:
        return RUNS_PARTLY
    return {"refused": DOES_NOT_LOAD, "wrong": ANSWERS_WRONGLY, "slow": RUNS}[breach.severity]
