"""Running a file that was written for one runtime on another."""

import onnx_ir as ir

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.shield_float_layers import ShieldFloatLayers
from onnxq.runtime.providers import short_name
from onnxq.runtime.session import Runtime, Session
from onnxq.targets.names import TARGETS, target_named


def open_guarded(
    runtime: Runtime, model: ir.Model, label: str, *, is_timed: bool = False
) -> Session:
    """Open a copy with ONNX Runtime's guards, if onnxq wrote `model` for another runtime.

    Without them its fusions would break a sound file. Any other model runs as it is.
    """
    record = read_record(model, label)
    target = target_named(record.target) if record and record.target in TARGETS else None
    if record is None or target is None or target.provider in ("CPU", short_name(runtime.provider)):
        return runtime.open(model, label, is_timed=is_timed)
    copy = model.clone()
    run_passes(copy, ShieldFloatLayers(), GuardFusions())
    # Integer kernels would saturate on weights that are not bounded for them.
    fuses_qdq = target.bounds_weights or record.precision not in INTEGER_PRECISIONS
    return runtime.open(copy, label, is_timed=is_timed, fuses_qdq=fuses_qdq)
