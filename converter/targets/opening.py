"""Opening a file on the backend of the target that it was written for."""

import onnx_ir as ir

from onnxq.passes.core.metadata import read_record
from onnxq.runtime.session import Runtime, Session
from onnxq.targets.names import TARGETS, target_named


def open_on_backend(
    runtime: Runtime, model: ir.Model, label: str, *, is_timed: bool = False
) -> Session:
    record = read_record(model, label)
    target = target_named(record.target if record and record.target in TARGETS else "cpu")
    return target.backend.open(runtime, model, label, is_timed=is_timed)
