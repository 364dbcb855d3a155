"""The one run of the calibration samples, which gathers what every step has asked for."""

from dataclasses import replace

from onnxq.conversion.calibration.moments import MomentStore
from onnxq.conversion.calibration.watch_list import (
    has_room_for_correlations,
    watch_activations,
    watch_layer_inputs,
)
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.activations import plan_activations
from onnxq.conversion.planning.blocklist import ranges_to_watch
from onnxq.conversion.planning.revision import (
    quantize_weight_only,
    quantized_layers,
)
from onnxq.conversion.planning.sizes import head_counts
from onnxq.conversion.verification.ends import check_ends, ranges_of_ends
from onnxq.data.config import DATA_FORMS
from onnxq.data.flow import tensors_behind
from onnxq.passes.core.errors import OnnxqError, some_of
from onnxq.passes.core.graph import all_values, is_float32, name_of
from onnxq.passes.core.plan import Reason

_UNREACHED = Reason("accuracy", "no sample reached it")
_ALWAYS_ZERO = Reason("accuracy", "its input was zero in every sample")


def _calibrate(draft: Draft) -> None:
    model, plan, scheme, seen = draft.model, draft.plan, draft.scheme, draft.statistics
    plan_activations(model, plan, scheme)
    if scheme.dynamic_layers:
        plan.head_counts = head_counts(model, draft.observer.batches[0].feed)
    if scheme.half_type == "fp16":
        seen.ranges = ranges_to_watch(model)
    elif plan.io_type == "fp16":
        seen.ranges = ranges_of_ends(model)
    if scheme.has_data:
        watch_activations(seen, model, plan)
    if scheme.fits_weights:
        runs = len(draft.observer.batches)
        plan.is_sequential |= scheme.steps.gptq and not has_room_for_correlations(model, plan)
        watch_layer_inputs(seen, model, plan, draft.ties, runs, gptq=scheme.steps.gptq)
        seen.shown = _shown_for_any_plan(draft)
    for watch in dict.fromkeys(step.watch for step in draft.steps if step.watch):
        watch(draft)
    draft.observer.observe(model, seen, "Calibrating")
    draft.moments = MomentStore(seen.moments)
    if plan.io_type == "fp16":
        check_ends(model, seen.ranges)


def _choose_sequence(draft: Draft) -> None:
    """At 4 bits it all but always gains. Other precisions try it once they have a candidate."""
    draft.plan.is_sequential = True


CALIBRATION = Step(_calibrate)
SEQUENCE = Step(_choose_sequence, lambda x: x.block_size and x.has_data and x.steps.gptq)


def _shown_for_any_plan(draft: Draft) -> set[str]:
    """Return the tensors that would be watched if no layer were left out.

    The runtime fuses the nodes between the tensors that it shows, which changes the last digits of
    the statistics, and so some weights. Those must not depend on when a layer was left out.
    """
    model, plan, scheme = draft.model, draft.plan, draft.scheme
    if scheme.activation_format is None:
        return {name_of(value) for value in all_values(model) if is_float32(value)}
    layers = {
        name: replace(x, precision=plan.precision, quantizes_inputs=x.reason_code != "unsupported")
        for name, x in plan.layers.items()
    }
    whole = replace(plan, layers=layers, skipped={}, silent=[], unexercised=[])
    plan_activations(model, whole, scheme)
    return set(whole.activations)


def require_data(draft: Draft) -> None:
    plan, scheme = draft.plan, draft.scheme
    plan_activations(draft.model, plan, scheme)
    if any(not activation.is_dynamic for activation in plan.activations.values()):
        other = scheme.precision.alternatives[0]
        advice = f" With no data, use --precision {other} or fp16."
        raise OnnxqError(
            f"{plan.precision} needs data to measure the range of each activation. Pass --data "
            f"with about 128 typical inputs: {DATA_FORMS}."
            f"{'' if other in scheme.target.support.lacking_precisions else advice}"
        )


def spare_unexercised(draft: Draft) -> None:
    """Behind these tensors, a layer measures its range at run time or has none."""
    plan, scheme = draft.plan, draft.scheme
    behind = tensors_behind(draft.model, plan.unexercised)
    dynamic = scheme.dynamic_layers if scheme.has_integer_kernels else ()
    for layer in quantized_layers(draft.model, plan):
        if layer.output.name in behind and layer.node.op_type not in dynamic:
            text = f"the data does not vary {some_of(plan.unexercised)}, which its range follows"
            quantize_weight_only(layer, plan, Reason("accuracy", text))


def find_silent_tensors(draft: Draft) -> None:
    ranges = draft.statistics.token_ranges
    draft.plan.silent = [name for name, seen in ranges.items() if not seen.peak]
    spare_silent_inputs(draft)


def spare_silent_inputs(draft: Draft) -> None:
    """Nothing gets a static range that the data did not show."""
    plan, scheme, ranges = draft.plan, draft.scheme, draft.statistics.token_ranges
    silent = set(plan.silent if scheme.has_floats else ())
    for layer in quantized_layers(draft.model, plan):
        inputs = silent.intersection(map(name_of, layer.inputs))
        if not inputs or (scheme.is_integer and layer.node.op_type in scheme.dynamic_layers):
            continue
        if any(x in ranges and not ranges[x].is_seen for x in inputs):
            quantize_weight_only(layer, plan, _UNREACHED)
        elif scheme.is_integer:
            quantize_weight_only(layer, plan, _ALWAYS_ZERO)
