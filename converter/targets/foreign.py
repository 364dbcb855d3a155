"""Running a file that was written for one runtime on another."""

import onnx_ir as ir

from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.hazards import hazards_at
from onnxq.runtime.providers import short_name
from onnxq.runtime.session import Runtime, Session
from onnxq.targets.names import TARGETS, target_named


def open_guarded(
    runtime: Runtime, model: ir.Model, label: str, *, is_timed: bool = False
) -> Session:
    """Open a default session, but without integer kernels that the file's target would not use.

    ONNX Runtime's would saturate on weights that are not bounded for them, and would round
    the 16-bit input of an NPU's product to 8 bits.
    """
    record = read_record(model, label)
    target = target_named(record.target) if record and record.target in TARGETS else None
    fuses_qdq = True
    if record and target and target.provider not in ("CPU", short_name(runtime.provider)):
        hazards = (x for node in model.graph.all_nodes() for x in hazards_at(node, model))
        is_integer = record.precision in INTEGER_PRECISIONS
        fuses_qdq = not is_integer or (target.bounds_weights and not any(hazards))
    return runtime.open(model, label, is_timed=is_timed, fuses_qdq=fuses_qdq)
