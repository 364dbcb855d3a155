"""What a user must be told about a conversion, and what to do about it."""

from collections.abc import Container, Iterable, Iterator

import onnx_ir as ir

from onnxq.analysis.score import Score
from onnxq.conversion.budgeting.skipping import Skip
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.result import Evidence
from onnxq.data.batches import Batch
from onnxq.passes.core.defaults import overridable_inputs
from onnxq.passes.core.errors import some_of
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.plan import Plan
from onnxq.runtime.providers import CPU, short_name
from onnxq.runtime.timing import TELLING_MS
from onnxq.runtime.verified_with import ORT
from onnxq.targets.target import Target

# Where there is no verdict, these tell that a model is worth a closer look.
_POOR_DB, _SOUND_AGREEMENT = 15.0, 90.0
NONE_TO_SPARE = (
    "Calibration took all of the data, so the figures are from synthetic inputs. Pass more "
    "samples, or score the result on others with `onnxq compare`."
)
NO_FRESH_SAMPLES = (
    "The choice of auto was good on the samples of its search, but not on those of the verdict. "
    "With more --data, it can try again on fresh ones."
)
_SLOWER = 1.1


def is_poor(score: Score) -> bool:
    if score.verdict != "unknown":
        return score.verdict != "good"
    return score.rank < _POOR_DB and (score.agreement or 0) < _SOUND_AGREEMENT


def poor_accuracy(evidence: Evidence, skip: Skip | None, scheme: Scheme, searched: bool) -> str:
    text = f"The model is {evidence.verdict}: {evidence.finding}."
    if evidence.verdict == "broken":
        text = f"Poor accuracy. {text}"
    elif evidence.verdict == "unknown":
        samples = "synthetic inputs" if evidence.verified_on == "synthetic" else "too few samples"
        text = f"Poor accuracy, if {samples} can tell: the SQNR is {evidence.rank:.1f} dB."
    if skip:
        text += f" Try --skip {','.join(skip.aliases)}, which gives {skip.score.verdict}: "
        text += f"{skip.score.finding}."
    elif scheme.config.max_size:
        text += " Raise --max-size."
    elif evidence.verdict != "unknown":
        limit = "--min-agreement PERCENT" if evidence.lacks_agreement else "--min-sqnr DB"
        text += (
            f" No few layers are at fault: let {limit} search for more, or take more bits."
            if searched
            else f" Let {limit} search for the layers that must fall back, or take more bits."
        )
    if not scheme.has_real_data:
        text += " Pass --data to calibrate and check on real inputs."
    return text


def poor_on_its_runtime(evidence: Evidence, emulated: Score, target: Target) -> str:
    return (
        f"The model is {evidence.verdict} on {evidence.verified_with}: {evidence.finding}. That "
        f"runtime makes most of the error, since on ONNX Runtime {emulated.finding}. "
        + target.backend.remedy
    )


def required_inputs(names: list[str], target: Target) -> str:
    return (
        f"{target.title} takes an input with a stored default for a constant. The data sets "
        f"{some_of(names)} to other values, so the result has no default there: always feed it."
    )


def frozen_inputs(original: ir.Model, kept: Container[str]) -> Iterator[str]:
    """Yield a warning if callers could override stored values, which the result does not allow."""
    if names := [name_of(x) for x in overridable_inputs(original) if x.name not in kept]:
        yield (
            f"Inputs with a stored default were taken for weights, and are now constants: "
            f"{some_of(names)}. To go on feeding one, remove its initializer from the original, "
            "or remove the real weights from its inputs."
        )


def carried_states(batches: Iterable[Batch]) -> Iterator[str]:
    guessed = (batch for batch in batches if not batch.is_recorded)
    if carried := {name: output for batch in guessed for name, output in batch.carries.items()}:
        pairs = [f"{name!r} from {output!r}" for name, output in carried.items()]
        yield (
            f"The recurrent state is carried from sample to sample: {some_of(pairs)}. So the start "
            "of the data is run in order, as one stream. If the samples are no stream, give each "
            "the state that it has in use."
        )


def cautions(plan: Plan, evidence: Evidence, scheme: Scheme) -> Iterator[str]:
    """Yield the warnings that are not about accuracy."""
    own, kinds = plan.precision, {layer.precision for layer in plan.layers.values()}
    stored = {weight.precision for weight in plan.other_weights.values()}
    is_quantized = (stored if scheme.is_cast else stored | kinds) - {"fp32"}
    if own != "fp32" and not (is_quantized or plan.half_nodes or plan.embeddings):
        cause = "every layer stays as it was" if kinds else "it has no layer and no large weight"
        cause = f"it is {own} already" if own in kinds else cause
        yield f"There is nothing to convert in this model: {cause}."
        return
    is_unscaled = not scheme.has_data and scheme.activation_scale is None
    scales = {activation.scale for activation in plan.activations.values()}
    if is_unscaled and scheme.precision.is_float8 and scales == {1}:
        yield "With neither --data nor --fp8-params, every activation gets a scale of 1."
    elif is_unscaled and scheme.precision.is_float4 and scales == {1}:
        yield "With no --data, every activation gets an outer scale of 1, and is clipped at 2688."
    if not scheme.is_cast and own == plan.fallback and _has_exclusions(plan):
        yield f"{scheme.target.title} has nothing wider than {own}, so skipped layers keep it."
    is_own = evidence.verified_with and evidence.verified_with.runtime != ORT
    if not scheme.is_for_other_cpu and (is_own or not scheme.target.backend.is_emulation):
        yield from _speed_cautions(plan, evidence, scheme)


def _has_exclusions(plan: Plan) -> bool:
    return bool(plan.skipped) or any(layer.reason for layer in plan.layers.values())


def _speed_cautions(plan: Plan, evidence: Evidence, scheme: Scheme) -> Iterator[str]:
    if evidence.unfused and scheme.has_integer_kernels:
        aliases = [plan.layers[name].alias for name in evidence.unfused]
        yield f"ONNX Runtime runs these integer layers on float kernels: {some_of(aliases)}."
    if (ratio := _slowdown(evidence)) > _SLOWER:
        if evidence.provider != short_name(CPU):
            cause = f"It may have no fast {plan.precision} kernels."
        elif scheme.has_integer_kernels:
            cause = "Its layers may be too small to repay the rounding between them."
        elif scheme.precision.has_integer_weights and not scheme.is_integer:
            cause = "Narrow weights pay for a token at a time; int8 is the format for many at once."
        else:
            cause = f"It has no fast {plan.precision} kernels; int8 is the format for CPU speed."
        yield f"The converted model takes {ratio:.1f} times as long {place_of(evidence)}. {cause}"


def place_of(evidence: Evidence) -> str:
    """Say where the models ran."""
    if (found := evidence.verified_with) and found.runtime != ORT:
        return f"on {found.runtime} here"
    is_cpu = evidence.provider == short_name(CPU)
    return "on this CPU" if is_cpu else f"on the {evidence.provider} provider"


def _slowdown(evidence: Evidence) -> float:
    converted_ms, original_ms = evidence.latency_ms, evidence.original_latency_ms
    if converted_ms is None or original_ms is None or converted_ms < TELLING_MS:
        return 1.0
    return converted_ms / original_ms
