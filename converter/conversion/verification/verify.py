"""The evidence that a converted model loads, answers like the original and is worth having."""

import math
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from onnxq.analysis.kernels import FUSED_LAYER_OPS
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.analysis.speed import paces_of
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.layers import LAYER_OPS
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.protos import flaw_of
from onnxq.runtime.providers import CPU
from onnxq.runtime.session import is_large
from onnxq.runtime.support import computes_in
from onnxq.targets.names import target_named

LABEL = "the converted model"
_TIMED_RUNS = 40
_TIMING_BUDGET_S = 0.4
_FLOAT_KERNELS = {*LAYER_OPS, *FUSED_LAYER_OPS, "MatMulNBits"}


@dataclass(frozen=True)
class Speed:
    unfused: list[str] = field(default_factory=list)
    latency_ms: float | None = None
    original_latency_ms: float | None = None
    prompt_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None


def verify(model: ir.Model, scorer: Scorer, *, gives_up_db: float = -math.inf) -> Score:
    """Raise unless `model` is valid and runs. One below `gives_up_db` is only partly checked."""
    remedy = "Leave the node out with --skip or --skip-op."
    flaw = scorer.recent(model).get(model, "flaw", lambda: flaw_of(model))
    # A flaw that the original has too is not the conversion's, and the runtime accepts it.
    if flaw and not flaw_of(scorer.original.model):
        raise VerificationError(
            f"The converted model is not valid ONNX, so nothing was written: {flaw} {remedy}"
        )
    try:
        return scorer.score(model, LABEL, gives_up_db=gives_up_db)
    except OnnxqError as error:
        raise VerificationError(f"{error} Nothing was written. {remedy}") from error


def speed_of(model: ir.Model, plan: Plan, scorer: Scorer) -> Speed:
    runtime, original = scorer.runtime, scorer.original
    is_on_cpu = runtime.provider == CPU
    if is_on_cpu and target_named(plan.target).backend.is_emulation:
        return Speed()  # Its speed here says nothing about the runtime that it is laid out for.
    unfused = []
    if is_on_cpu and plan.integer_layers:
        unfused = _unfused_layers(runtime.optimized_graph(model, LABEL), plan)
    is_emulated = computes_in(model, ir.DataType.BFLOAT16)
    if is_emulated or is_large(original.model):  # Timing needs both loaded at once.
        return Speed(unfused)
    runners = [
        scorer.program.runner(scorer.open(model, LABEL)),
        scorer.program.runner(scorer.open(original.model, original.label), is_original=True),
    ]
    after, before = paces_of(runners, scorer.batches[0].feed, _TIMING_BUDGET_S, _TIMED_RUNS)
    rates = after.prompt_tokens_per_second, after.decode_tokens_per_second
    return Speed(unfused, after.latency_ms, before.latency_ms, *rates)


def _unfused_layers(optimized: onnx.ModelProto, plan: Plan) -> list[str]:
    """Return the integer layers that still run in float32, behind a DequantizeLinear."""
    # One layer's name may extend another's, as in an attention that was taken apart.
    wanted, names = set(plan.integer_layers), set(plan.layers)
    nodes, _ = nodes_and_graphs(optimized)
    found = {_origin_of(node.name, names) for node in nodes if node.op_type in _FLOAT_KERNELS}
    return [name for name in plan.layers if name in wanted and name in found]


def _origin_of(fused_name: str, names: set[str]) -> str:
    """Undo the runtime's renaming, such as `fused NAME` and `NAME/MatMulAddFusion`."""
    name = fused_name.removeprefix("fused ")
    while name not in names and "/" in name:
        name = name.rpartition("/")[0]
    return name
