"""Bringing the layers of a float64 or 16-bit original to float32, which the later stages take.

What comes before the first of them and after the last keeps its type, which it may well need.
"""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import (
    array_of,
    has_type,
    inputs_of,
    is_op,
    name_of,
    operand,
    reachable,
)
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.core.precisions import Precision
from onnxq.passes.core.weights import is_weight
from onnxq.passes.quantize.cast_floats import CastFloats
from onnxq.passes.simplify.remove_no_ops import RemoveNoOps

_OTHER_FLOATS = (ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# In units of the largest weight. float32 then still resolves the product to 14 bits.
_LARGEST_BIAS = 2**10


def compute_in_float32(model: ir.Model, precision: Precision) -> None:
    """Layers that have the type which `precision` asks for stay as they are."""
    wanted = FLOAT_TYPES.get(precision.name, FLOAT_TYPES["fp32"]).onnx_type
    for dtype in _OTHER_FLOATS:
        if dtype != wanted and (names := [*map(name_of, _network_in(model, dtype))]):
            run_passes(model, CastFloats(names, ir.DataType.FLOAT, own=dtype), RemoveNoOps())


def _network_in(model: ir.Model, dtype: ir.DataType) -> list[ir.Node]:
    """Return the nodes with weights of this type, and those between them."""
    nodes = list(model.graph.all_nodes())
    # Beside float32 layers, a small product in another type is there for its digits.
    takes_all = not any(is_layer(n) and has_type(operand(n, 1), ir.DataType.FLOAT) for n in nodes)

    def own(values: Iterable[ir.Value]) -> list[ir.Value]:
        return [value for value in values if has_type(value, dtype)]

    weighted = [
        node
        for node in nodes
        if any(is_weight(v) or (takes_all and is_layer(node)) for v in own(inputs_of(node)))
    ]
    weighted += [add for node in weighted if is_layer(node) and (add := _bias_node(Layer(node)))]
    after = reachable(weighted, lambda n: (r for v in own(n.outputs) for r in v.consumers()))
    before = set(reachable(weighted, lambda n: (v.producer() for v in own(inputs_of(n)))))
    # A Cast away from the type would otherwise round to it first.
    return [n for n in after if own(inputs_of(n)) and (n in before or _leaves(n, dtype))]


def _bias_node(layer: Layer) -> ir.Node | None:
    """A bias belongs to its layer, unless it is an offset that float32 has too few digits for."""
    if not (layer.bias_slot and layer.bias and layer.weight):
        return None
    bias, weight = (float(np.abs(array_of(x)).max(initial=0)) for x in (layer.bias, layer.weight))
    return layer.bias_slot[0] if bias <= _LARGEST_BIAS * weight else None


def _leaves(node: ir.Node, dtype: ir.DataType) -> bool:
    return is_op(node, "Cast") and not has_type(node.outputs[0], dtype)
