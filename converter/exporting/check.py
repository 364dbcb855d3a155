"""Comparing an exported model with its source."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxq.exporting.network import Network
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, fed_inputs, name_of
from onnxq.passes.core.protos import skeleton
from onnxq.runtime.session import Runtime
from onnxq.runtime.simplifier import simplified
from onnxq.tasks.metrics import ErrorMeter

logger = logging.getLogger(__name__)

# Another order of float32 sums costs far less; a wrong operator or constant costs far more.
MIN_SQNR_DB = 60.0
MIN_FLOAT16_SQNR_DB = 40.0
# None merges layers or ties weights: fine-tuning needs its batch norms, and `convert` its MatMuls.
# fmt: off
_OPTIMIZERS = (
    "eliminate_common_subexpression", "eliminate_deadend", "eliminate_identity",
    "eliminate_if_with_const_cond", "eliminate_nop_cast", "eliminate_nop_concat",
    "eliminate_nop_dropout", "eliminate_nop_expand", "eliminate_nop_flatten", "eliminate_nop_pad",
    "eliminate_nop_reshape", "eliminate_nop_split", "eliminate_nop_transpose",
    "fuse_consecutive_concats", "fuse_consecutive_reshapes", "fuse_consecutive_squeezes",
    "fuse_consecutive_transposes", "fuse_consecutive_unsqueezes",
)
# fmt: on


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
) -> tuple[ir.Model, Check]:
    """Refuse an export that differs from its source. Return it simplified, if that passes too."""
    expected = network.reference(source_feed)
    is_half = any(array.dtype == np.float16 for array in source_feed.values())
    floor = MIN_FLOAT16_SQNR_DB if is_half else MIN_SQNR_DB

    def checked(candidate: ir.Model) -> tuple[ir.Model, Check]:
        actual = runtime.open(candidate, f"the export of {label}").run(feed)
        check_format(candidate, label)
        return candidate, _compare(candidate, network, feed, expected, actual, floor, label)

    plain = checked(model)
    simple = simplified(model, f"The export of {label}", _OPTIMIZERS)
    try:
        return plain if simple is model else checked(simple)
    except OnnxqError as error:
        reason = re.split(" Nothing was| Check that| Look at", str(error))[0]
        logger.warning("The export is not simplified, as onnxsim's result is wrong. %s", reason)
        return plain


def _compare(
    model: ir.Model,
    network: Network,
    feed: Feed,
    expected: list[Any],
    actual: list[Any],
    floor: float,
    label: str,
) -> Check:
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


def check_format(model: ir.Model, label: str) -> None:
    try:
        onnx.checker.check_model(skeleton(model))
    except onnx.checker.ValidationError as error:
        raise OnnxqError(f"The export of {label} is not a valid ONNX model: {error}") from error
