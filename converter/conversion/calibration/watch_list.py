"""Which statistics a plan needs."""

import math
from collections import Counter

import onnx_ir as ir

from onnxq.conversion.calibration.histogram import Histogram
from onnxq.conversion.calibration.moments import Moments, block_layout
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import Range, RowPeaks
from onnxq.data.flow import tensors_behind
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import is_constant, is_op, name_of, operand
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.core.weights import Ties

_ROWS_OF_A_LAYER = 12288
_WIDEST_BLOCK = 1152
# An integer convolution gets less, since its input's rounding hides what more would gain.
_WIDEST_INTEGER_BLOCK, _ROWS_OF_A_COLUMN = 768, 16
_FEWEST_INTEGER_ROWS, _MOST_INTEGER_ROWS = 2048, 6144
_CORRELATION_BYTES = 2**29


def watch_activations(statistics: Statistics, model: ir.Model, plan: Plan) -> None:
    """Ask for the distribution of each tensor that gets a stored scale."""
    for node in model.graph:
        if is_op(node, "Softmax") and node.name in plan.integer_nodes:
            axis = node.attributes.get_int("axis", -1)
            statistics.row_peaks[name_of(operand(node, 0))] = RowPeaks(axis=axis)
    for name, activation in plan.activations.items():
        if not activation.is_dynamic:
            statistics.token_ranges[name] = Range()
            statistics.histograms[name] = Histogram()
            if FORMATS[activation.format].is_wide:  # It has room for padded tokens too.
                statistics.ranges.setdefault(name, Range())


def watch_layer_inputs(
    statistics: Statistics, model: ir.Model, plan: Plan, ties: Ties, runs: int, *, gptq: bool
) -> None:
    """Ask for the moments of the input of each layer whose weight is quantized."""
    layers = _mapping_layers(model, plan)
    if plan.is_sequential:
        walked = _surely_walked(model, ties)
        layers = [layer for layer in layers if layer not in walked]
    has_correlations = gptq and _fit_in_memory(layers)
    unexercised = tensors_behind(model, plan.unexercised)
    layers = [layer for layer in layers if layer.inputs[0].name not in unexercised]
    collectors: dict[object, Moments] = {}
    for layer in (layer for layer in layers if plan.layers[layer.name].weight_format):
        # Products of one tensor, such as an attention's query, key and value, see the same rows.
        key = layer.inputs[0] if layer.is_product else layer
        if key not in collectors:
            rows, width = effort_for(layer, plan)
            collectors[key] = Moments(layer, math.ceil(rows / runs), width * has_correlations)
        statistics.moments[name_of(layer.inputs[0]), layer.name] = collectors[key]


def has_room_for_correlations(model: ir.Model, plan: Plan) -> bool:
    """Tell whether those of all layers can be gathered in one run."""
    return _fit_in_memory(_mapping_layers(model, plan))


def effort_for(layer: Layer, plan: Plan) -> tuple[int, int]:
    """Return the number of rows to sum over, and the widest block of columns."""
    if layer.is_product or plan.precision not in INTEGER_PRECISIONS:
        return _ROWS_OF_A_LAYER, _WIDEST_BLOCK
    _, width = block_layout(layer.matrix_shape[2], _WIDEST_INTEGER_BLOCK)
    rows = min(max(_ROWS_OF_A_COLUMN * width, _FEWEST_INTEGER_ROWS), _MOST_INTEGER_ROWS)
    return rows, _WIDEST_INTEGER_BLOCK


def _mapping_layers(model: ir.Model, plan: Plan) -> list[Layer]:
    linear = (layer for layer in layers_of(model).values() if layer.is_linear_map)
    return [x for x in linear if plan.layers[x.name].reason_code != "unsupported"]


def _surely_walked(model: ir.Model, ties: Ties) -> set[Layer]:
    """Return layers for which sequential fitting measures moments of its own, under any plan."""
    layers = layers_of(model).values()
    if any(layer.node.graph is not model.graph for layer in layers):
        return set()
    readers = Counter(ties[x.weight].source for x in layers if x.weight in ties)
    shared = {value for value, tie in ties.items() if readers[tie.source] > 1}
    return {x for x in layers if x.weight not in shared and not is_constant(x.inputs[0])}


def _fit_in_memory(layers: list[Layer]) -> bool:
    layouts = ((x.groups, *block_layout(x.matrix_shape[2], _WIDEST_BLOCK)) for x in layers)
    return (
        sum(4 * groups * count * width**2 for groups, count, width in layouts) <= _CORRELATION_BYTES
    )
