"""The evidence that a converted model loads, answers like the original and is worth having."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from onnxq.analysis.kernels import FUSED_LAYER_OPS
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.analysis.speed import paces_of
from onnxq.generation.program import Runner
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.layers import LAYER_OPS
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.protos import flaw_of
from onnxq.runtime.hosting.worker import HostError
from onnxq.runtime.providers import CPU
from onnxq.runtime.session import is_large
from onnxq.runtime.support import computes_in
from onnxq.targets.names import target_named
from onnxq.targets.opening import backend_of

LABEL = "the converted model"
_TIMED_RUNS = 40
_TIMING_BUDGET_S = 0.2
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
    remedy = "Leave the node out with --skip or --skip-op, or take another precision."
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
    runtime, unfused = scorer.runtime, []
    is_on_ort = runtime.name == "CPU" and not target_named(plan.target).backend.is_emulation
    if is_on_ort and plan.integer_layers:
        unfused = _unfused_layers(runtime.optimized_graph(model, LABEL), plan)
    if not (runners := timed_runners([model], scorer, with_original=True)):
        return Speed(unfused)
    after, *before = paces_of(runners, scorer.batches[0].feed, _TIMING_BUDGET_S, _TIMED_RUNS)
    rates = after.prompt_tokens_per_second, after.decode_tokens_per_second
    return Speed(unfused, after.latency_ms, before[0].latency_ms if before else None, *rates)


def timed_runners(
    models: Sequence[ir.Model], scorer: Scorer, *, with_original: bool = False
) -> list[Runner]:
    """Return none if their speed here says nothing. The original comes last, if it runs there."""
    original, use, runner = scorer.original, scorer.use, scorer.program.runner
    backend = backend_of(models[0], LABEL, use)
    is_on_cpu = use.runtime.provider == CPU
    if is_large(original.model) or computes_in(models[0], ir.DataType.BFLOAT16):
        return []  # Timing needs all loaded at once.
    if is_on_cpu and backend.is_slow:
        return []
    is_hosted = backend.is_wanted(use) and not backend.obstacle(models[0], use)
    if is_on_cpu and backend.is_emulation and not is_hosted:
        return []
    sessions, first = [scorer.open(model, LABEL) for model in models], scorer.batches[0]
    runners = [*map(runner, sessions)]
    if not is_hosted:
        own = [scorer.open(original.model, original.label)] if with_original else []
        return runners + [runner(x, is_original=True) for x in own]
    for one in runners:
        one.run(first)
    if any(session.verified_with.emulated for session in sessions):
        return []
    if with_original:
        with suppress(HostError):
            one = runner(backend.hosted(original.model, original.label, use), is_original=True)
            one.run(first)
            runners.append(one)
    return runners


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
