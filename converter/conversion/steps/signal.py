"""Where quantizing would erase the signal: under an offset, or in a quiet channel of an output.

A grid spans a tensor's whole range, but only the movement about each channel's mean says anything.
"""

from collections.abc import Iterable, Iterator

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.variance import ChannelVariance
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.planning.blocklist import fp32_blocklist
from onnxq.conversion.planning.revision import quantize_weight_only, quantized_layers
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.settling import settle
from onnxq.passes.core.channel_groups import input_channels
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS
from onnxq.passes.core.graph import (
    Array,
    computed_floats,
    is_constant,
    is_op,
    name_of,
    nodes_at,
    opset_of,
    reachable,
    subgraphs_of,
    values_by_name,
)
from onnxq.passes.core.layers import Layer, is_layer, kernel_output, layers_of
from onnxq.passes.core.plan import ActivationPlan, Plan, Reason

# An offset with this many times the signal's energy is what the grid is spent on.
_DWARFING = 25
# The SQNR about the means that one rounding must leave.
_LEAST_INTEGER_DB, _LEAST_FLOAT8_DB, _LEAST_OUTPUT_DB = 24.0, 17.0, 27.0
_LEAST_HALF_DB, _LEAST_FALLBACK_DB = 45.0, 30.0
# The usual reach of a signal, in standard deviations.
_REACH = 4
_POOLS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")


def _watch_variances(draft: Draft) -> None:
    """Ask how the channels move at the ends of layers and of the model, if those are quantized."""
    model, statistics = draft.model, draft.statistics
    ends = [(value, axis) for value in model.graph.outputs for axis in (1, -1)]
    for layer in layers_of(model).values():
        tensors = (*layer.inputs, layer.output, kernel_output(layer.node))
        ends += [(value, layer.channel_axis) for value in tensors]
    for value, axis in ends:
        is_quantized = value.name in draft.plan.activations or value.name in statistics.ranges
        if is_quantized and not is_constant(value):
            statistics.variances[name_of(value), axis] = ChannelVariance(axis)


def _spare_faint_signals(draft: Draft) -> None:
    """Quantize only the weight of each layer that would lose them."""
    plan, heads, is_changed = draft.plan, _heads(draft.model), False
    for layer in quantized_layers(draft.model, plan):
        if loss := next(_losses(layer, plan, draft.statistics, heads), ""):
            quantize_weight_only(layer, plan, Reason("accuracy", loss))
            is_changed = True
    if is_changed:
        settle(draft, plan)


def _may_spare(scheme: Scheme) -> bool:
    return bool(scheme.activation_format) and scheme.has_floats and not scheme.config.full_integer


def _keep_out_of_half(draft: Draft) -> None:
    model, scheme, seen = draft.model, draft.scheme, draft.statistics
    offsets = _offset_nodes(model, scheme, seen) if scheme.half_type == "fp16" else {}
    found = fp32_blocklist(model, seen.ranges, FLOAT_TYPES[draft.plan.half_type])
    why, opset = scheme.target.support.why_not_half, opset_of(model)
    nodes = model.graph.all_nodes() if scheme.half_type == "fp16" else ()
    lacking = {name_of(node): reason for node in nodes if (reason := why(node, opset))}
    draft.plan.blocklist = lacking | offsets | found | draft.plan.blocklist


FAINT_SIGNALS = Step(_spare_faint_signals, _may_spare, _watch_variances)
BLOCKLIST = Step(_keep_out_of_half, lambda scheme: scheme.half_type, _watch_variances)


def _offset_nodes(model: ir.Model, scheme: Scheme, statistics: Statistics) -> dict[str, str]:
    """Return the reason for each node that carries an offset too large for float16."""
    least_db = _LEAST_HALF_DB if scheme.is_cast else _LEAST_FALLBACK_DB
    values, floors, watched = values_by_name(model), {}, set()
    for (name, _), seen in statistics.variances.items():
        watched.add(value := values[name])
        if not seen.is_usable:
            continue
        noise = _float_noise(seen, ir.DataType.FLOAT16)
        # On synthetic inputs a sound model may answer alike each time. Its channels still differ.
        signal = seen.variance + (0 if scheme.has_data else seen.mean.var())
        is_output = value in model.graph.outputs
        if (_by_channel_db if is_output else _pooled_db)(signal, noise) < least_db:
            is_faint = (signal > 0) & (signal < noise * 10 ** (least_db / 10))
            floors[value] = float(np.sqrt(seen.energy[is_faint].min(initial=np.inf))) / 2

    def carriers(start: ir.Value) -> list[ir.Value]:
        def neighbours(value: ir.Value) -> Iterable[ir.Value]:
            nodes = (node for node in nodes_at(value) if not is_layer(node))
            near = (v for node in nodes for v in (*computed_floats(node), *node.outputs))
            extents = ((v, statistics.ranges.get(name_of(v))) for v in near if v not in watched)
            return (v for v, extent in extents if extent and extent.peak > floors[start])

        return reachable([start], neighbours)

    reason = "an offset dwarfs the signal, and fp16 has too few digits"
    return {name_of(node): reason for v in floors for x in carriers(v) for node in nodes_at(x)}


def _losses(
    layer: Layer, plan: Plan, statistics: Statistics, heads: set[ir.Value]
) -> Iterator[str]:
    result = kernel_output(layer.node)
    for value in (*layer.inputs, result):
        activation = plan.activations.get(name_of(value))
        seen = statistics.variances.get((name_of(value), layer.channel_axis))
        if not (activation and seen and seen.is_usable):
            continue
        if value is result and not activation.is_kernel_output:
            continue
        noise, side = _noise(seen, activation), "result" if value is result else "input"
        is_head = value is result and value in heads
        if is_head and (db := _by_channel_db(seen.variance, noise)) < _LEAST_OUTPUT_DB:
            yield f"rounding its result would leave an output's channels at {db:.0f} dB"
        least_db = _LEAST_FLOAT8_DB if FORMATS[activation.format].is_float else _LEAST_INTEGER_DB
        if (seen.energy > _DWARFING * seen.variance).any():
            gains = _gains(layer, seen) if value is not result else 1.0
            signal = gains * seen.variance
            is_dwarfed = np.sum(gains * seen.energy) > _DWARFING * signal.sum()
            if is_dwarfed and (db := _pooled_db(signal, gains * noise)) < least_db:
                yield f"an offset dwarfs its {side}, which rounding would leave at {db:.0f} dB"


def _noise(seen: ChannelVariance, activation: ActivationPlan) -> Array:
    grid, step = FORMATS[activation.format], activation.scale
    if grid.is_float:
        return _float_noise(seen, grid.onnx_type)
    if activation.is_dynamic:
        reach = _REACH * np.sqrt(seen.variance)
        span = np.max(seen.mean + reach, initial=0) - np.min(seen.mean - reach, initial=0)
        step = span / (grid.highest - grid.lowest)
    return np.minimum(step**2 / 12, seen.energy)


def _float_noise(seen: ChannelVariance, dtype: ir.DataType) -> Array:
    """Averaged over an octave, a float's step is about 0.73 of its value times its epsilon."""
    limits = ml_dtypes.finfo(dtype.numpy())  # type: ignore[no-untyped-call]
    return seen.energy * (0.73 * float(limits.eps)) ** 2 / 12


def _gains(layer: Layer, seen: ChannelVariance) -> Array | float:
    """Return how much each input channel's energy weighs in the layer's result."""
    if layer.weight is None or not layer.is_linear_map or input_channels(layer) != len(seen.mean):
        return 1.0
    matrix = layer.read_matrix()
    by_column = np.einsum("goc,goc->gc", matrix, matrix).astype(np.float64)
    return np.asarray(by_column.reshape(len(seen.mean), -1).sum(1))


def _pooled_db(signal: Array, noise: Array) -> float:
    with np.errstate(all="ignore"):
        return float(10 * np.log10(signal.sum() / noise.sum()))


def _by_channel_db(signal: Array, noise: Array) -> float:
    """Every channel that moves counts alike."""
    moves = signal > 0
    return float(-10 * np.log10(np.minimum(noise[moves] / signal[moves], 1).mean()))


def _heads(model: ir.Model) -> set[ir.Value]:
    """Return the tensors that reach an output past no layer, and past no sum over many values."""

    def sources(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        if node is None or is_layer(node) or is_op(node, *_POOLS):
            return []
        inner = [result for graph in subgraphs_of(node) for result in graph.outputs]
        operands = computed_floats(node)
        if len(operands) > 1 and not is_op(node, "Concat"):  # Not up a chain of residuals.
            operands = [v for v in operands if not any(map(is_layer, v.consumers()))]
        return [*inner, *operands]

    return set(reachable(model.graph.outputs, sources))
