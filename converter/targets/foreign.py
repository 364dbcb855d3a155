"""Running a file that was written for one runtime on another."""

import onnx_ir as ir

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.metadata import read_record
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.shield_float_layers import ShieldFloatLayers
from onnxq.runtime.providers import short_name
from onnxq.targets.names import TARGETS, target_named


def lowered_for(provider: str, model: ir.Model, label: str) -> ir.Model:
    """Return a copy with ONNX Runtime's guards, if onnxq wrote `model` for another runtime.

    Without them its fusions would break a sound file. Any other model runs as it is.
    """
    record = read_record(model, label)
    if record is None or record.target not in TARGETS:
        return model
    if target_named(record.target).provider in ("CPU", short_name(provider)):
        return model
    copy = model.clone()
    run_passes(copy, ShieldFloatLayers(), GuardFusions())
    return copy
