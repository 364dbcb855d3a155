"""Which statistics a plan needs."""

import math

import onnx_ir as ir

from onnxq.conversion.calibration.histogram import Histogram
from onnxq.conversion.calibration.moments import Moments, block_layout
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import Range, RowPeaks
from onnxq.data.flow import tensors_behind
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import is_op, name_of, operand
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import INTEGER_PRECISIONS

_ROWS_OF_A_LAYER = 12288
_WIDEST_BLOCK = 1152
_NARROWEST_BLOCK = 32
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
    statistics: Statistics, model: ir.Model, plan: Plan, runs: int, *, correlations: bool
) -> None:
    """Ask for the moments of the input of each layer whose weight is quantized."""
    linear = (layer for layer in layers_of(model).values() if layer.is_linear_map)
    layers = [x for x in linear if plan.layers[x.name].reason_code != "unsupported"]
    widest = _affordable_width(layers) if correlations else 0
    unexercised = tensors_behind(model, plan.unexercised)
    layers = [layer for layer in layers if layer.inputs[0].name not in unexercised]
    shared: dict[object, Moments] = {}
    for layer in (layer for layer in layers if plan.layers[layer.name].weight_format):
        # Products of one tensor, such as an attention's query, key and value, see the same rows.
        key = layer.inputs[0] if layer.is_product else layer
        if key not in shared:
            rows, width = _effort(layer, plan, widest)
            shared[key] = Moments(layer, math.ceil(rows / runs), width)
        statistics.moments[name_of(layer.inputs[0]), layer.name] = shared[key]


def _effort(layer: Layer, plan: Plan, widest: int) -> tuple[int, int]:
    """Return the number of rows to sum over, and the widest block of columns."""
    if layer.is_product or plan.precision not in INTEGER_PRECISIONS:
        return _ROWS_OF_A_LAYER, widest
    _, width = block_layout(layer.matrix_shape[2], _WIDEST_INTEGER_BLOCK)
    rows = min(max(_ROWS_OF_A_COLUMN * width, _FEWEST_INTEGER_ROWS), _MOST_INTEGER_ROWS)
    return rows, min(widest, _WIDEST_INTEGER_BLOCK)


def _affordable_width(layers: list[Layer]) -> int:
    def size(layer: Layer, widest: int) -> int:
        groups, _, columns = layer.matrix_shape
        blocks, width = block_layout(columns, widest)
        return 4 * groups * blocks * width**2

    widest = _WIDEST_BLOCK
    while widest > _NARROWEST_BLOCK and sum(size(x, widest) for x in layers) > _CORRELATION_BYTES:
        widest //= 2
    return widest
