"""Quantizing the weights that are no layer's own. One that is tied to a layer shares its values."""

import numpy as np
import onnx_ir as ir

from onnxq.conversion.fitting.weight_scales import Granularity, search_scales
from onnxq.conversion.fitting.weights import Fitted
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS, NumberFormat, casts_int4
from onnxq.passes.core.graph import Array, array_of, name_of, nodes_by_name, operand
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.core.weights import Ties, constants_of, final_reads
from onnxq.passes.quantize.narrow_constants import Narrow

# With fewer weights to a scale, the scales would take over an eighth of their size.
_FEWEST_TO_A_SCALE = 32


def fit_other_weights(
    model: ir.Model, plan: Plan, scheme: Scheme, ties: Ties, fitted: Fitted
) -> None:
    """Fill in `fitted.tables` and `fitted.others`, once the layers are fitted."""
    of_layers = {
        ties[layer.weight].source: (fitted.weights[name], ties[layer.weight].is_transposed)
        for name, layer in layers_of(model).items()
        if name in fitted.weights and layer.weight in ties
    }

    def tied_weight(value: ir.Value) -> FittedWeight | None:
        if value not in ties or ties[value].source not in of_layers:
            return None
        weight, is_transposed = of_layers[ties[value].source]
        return weight if is_transposed == ties[value].is_transposed else weight.transposed()

    nodes = nodes_by_name(model)
    for table in {operand(nodes[name], 0) for name in plan.embeddings}:
        weight = tied_weight(table)
        if weight and _suits_lookups(weight, plan.max_opset):
            fitted.tables[name_of(table)] = weight
    for value in (value for value in constants_of(model) if value.name in plan.other_weights):
        if (precision := plan.other_weights[name_of(value)].precision) != "fp32":
            tied = tied_weight(value) if PRECISIONS[precision].is_quantized else None
            is_plain = tied and not (tied.block_size or tied.spec.has_offset)
            form = tied if is_plain else None
            fitted.others[name_of(value)] = form or narrow_form(value, precision, plan, scheme)


def _suits_lookups(weight: FittedWeight, max_opset: int | None) -> bool:
    if weight.block_size:  # A look-up casts the table to int8.
        return weight.axis == 1 and not weight.spec.format.is_float and casts_int4(max_opset)
    return weight.values.dtype == np.int8 and weight.axis in (0, None)


def as_dequantized(model: ir.Model, fitted: Fitted) -> dict[str, Array]:
    """Return the quantized weights that no layer has, as the converted model will read them."""
    of_layers = {layer.weight for layer in layers_of(model).values()}
    return {
        name_of(value): form.dequantize().astype(array_of(value).dtype)
        for value in set(constants_of(model)) - of_layers
        if isinstance(form := fitted.others.get(name_of(value)), FittedWeight)
    }


def narrow_form(value: ir.Value, precision: str, plan: Plan, scheme: Scheme) -> Narrow:
    if precision in FLOAT_TYPES:
        return FLOAT_TYPES[precision].onnx_type
    is_float8 = PRECISIONS[precision].is_float8
    grid = FORMATS[str(scheme.weight_format if is_float8 else PRECISIONS[precision].weights)]
    is_half = not {node.name for node, _ in final_reads(value)}.isdisjoint(plan.half_nodes)
    return _quantized(array_of(value).astype(np.float32, copy=False), grid, is_half)


def _quantized(weight: Array, grid: NumberFormat, is_half: bool) -> FittedWeight:
    """The scales lie along the axis on which the ranges differ most."""

    def noise(choice: Granularity) -> float:
        return float(np.square(np.abs(choice.rows(weight)).max(1), dtype=np.float64).mean())

    axes = (a for a, size in enumerate(weight.shape) if size * _FEWEST_TO_A_SCALE <= weight.size)
    chosen = min((Granularity(weight.shape, axis) for axis in (None, *axes)), key=noise)
    spec = chosen.spec(grid, *search_scales(chosen.rows(weight), grid, None, is_half=is_half))
    return FittedWeight.of(spec, spec.quantize(weight))
