"""Comparing an exported model with its source."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from onnxq.exporting.network import Network
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, fed_inputs, name_of
from onnxq.passes.core.protos import skeleton
from onnxq.runtime.session import Runtime
from onnxq.tasks.metrics import ErrorMeter

# Another order of float32 sums costs far less; a wrong operator or constant costs far more.
MIN_SQNR_DB = 60.0
MIN_FLOAT16_SQNR_DB = 40.0


@dataclass(frozen=True)
class Check:
    """How close the export came to its source, on the worst of its outputs."""

    against: str
    batch: int
    sqnr_db: float | None
    """None when the outputs are identical."""
    max_abs: float


def check_export(
    model: ir.Model, network: Network, source_feed: Feed, feed: Feed, runtime: Runtime, label: str
) -> Check:
    """Run both models on the same samples, and refuse an export that answers differently."""
    expected = network.reference(source_feed)
    actual = runtime.open(model, f"the export of {label}").run(feed)
    _check_format(model, label)
    is_half = any(array.dtype == np.float16 for array in source_feed.values())
    floor = MIN_FLOAT16_SQNR_DB if is_half else MIN_SQNR_DB
    first = feed[name_of(fed_inputs(model)[0])]
    batch = len(first) if first.ndim else 1

    errors = []
    for output, want, got in zip(model.graph.outputs, expected, actual, strict=True):
        meter = ErrorMeter()
        meter.add(want, got)
        errors.append(error := meter.result())
        if isinstance(want, np.ndarray) and want.size and meter.compared and not meter.count:
            raise OnnxqError(
                f"{label} gives no finite value in its output {output.name!r}, so the export "
                "cannot be checked. Look at its weights, and at --mean and --std."
            )
        if error.rank < floor:
            fault = f"an SQNR of {error.rank:.1f} dB, where {floor:.0f} dB is required"
            if meter.misshapen:
                fault = f"the shape {list(np.shape(got))} instead of {list(np.shape(want))}"
            raise OnnxqError(
                f"The export of {label} does not match {network.framework} on a batch of {batch}: "
                f"output {output.name!r} has {fault}. Nothing was written. Make the model "
                "deterministic: in eval mode, with no state and no Python branch on its input."
            )
    worst = min(error.rank for error in errors)
    largest = max(error.max_abs for error in errors)
    return Check(network.framework, batch, None if math.isinf(worst) else worst, largest)


def _check_format(model: ir.Model, label: str) -> None:
    try:
        onnx.checker.check_model(skeleton(model))
    except onnx.checker.ValidationError as error:
        raise OnnxqError(f"The export of {label} is not a valid ONNX model: {error}") from error
