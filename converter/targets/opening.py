"""Opening a file on the backend of the target that it was written for."""

import onnx_ir as ir

from onnxq.passes.core.metadata import read_record
from onnxq.runtime.session import Runtime, Session
from onnxq.targets.backend import Backend, Use
from onnxq.targets.names import TARGETS, target_named


def backend_of(model: ir.Model, label: str, use: Use) -> Backend:
    """A plugin that `--provider` names takes a file of any target or tool."""
    if use.runtime.plugin and use.stage != "trial":
        backends = (target_named(name).backend for name in TARGETS)
        return next(x for x in backends if x.host and x.host.name == use.runtime.plugin)
    record = read_record(model, label)
    return target_named(record.target if record and record.target in TARGETS else "cpu").backend


def open_beside(
    runtime: Runtime, model: ir.Model, label: str, original: ir.Model | None
) -> Session:
    """Open another graph of a program. With no `original`, it stays on ONNX Runtime."""
    use = Use(runtime, "search" if original else "trial", original)
    return backend_of(model, label, use).open(model, label, use)
