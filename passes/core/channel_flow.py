"""What each node does with the channels on a tensor's last axis, as far as a rotation cares."""

from dataclasses import dataclass

import onnx_ir as ir

from onnxq.passes.core.graph import (
    input_at,
    inputs_of,
    is_constant,
    is_contrib_op,
    is_float32,
    is_op,
    operand,
    rank_of,
    reduced_axes,
    scalar_of,
    shape_of,
    sole_consumer,
    stored_input,
)
from onnxq.passes.core.layers import Layer

Slot = tuple[ir.Node, int]

_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_SKIP_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_SUMS = ("ReduceMean", "ReduceSum")
_REGROUPING_OPS = ("Expand", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
_BROADCASTING_OPS = ("Add", "Div", "Mul", "Pow", "Sub", "Sum", "Where")
_UNARY_OPS = ("Cast", "Identity", "Neg", "Reciprocal", "Sqrt", *_NORMS)


@dataclass(frozen=True)
class Gain:
    """A factor for each channel, and perhaps a bias after it: the end of a norm."""

    factors: Slot
    bias: Slot | None

    @property
    def slots(self) -> list[Slot]:
        return [self.factors, *([self.bias] if self.bias else [])]

    @property
    def result(self) -> ir.Value:
        return self.slots[-1][0].outputs[0]


class ChannelFlow:
    """The rules for tensors of `width` channels. `widths` is from `widths_of`."""

    def __init__(self, width: int, widths: dict[ir.Value, int]) -> None:
        self.width, self._widths = width, widths

    def is_wide(self, value: ir.Value | None) -> bool:
        return value is not None and is_float32(value) and self._widths.get(value) == self.width

    def joined_by(self, node: ir.Node) -> tuple[list[int], list[ir.Value]]:
        """Return inputs and results such that rotating those inputs rotates just those results."""
        if is_fused_norm(node):
            if not self.gain_of(node) or not self.is_wide(node.inputs[0]):
                return [], []
            if is_op(node, *_NORMS):
                return [0], []
            last = 4 if node.op_type == _SKIP_NORMS[0] else 3
            slots = [0, 1, *([last] if input_at(node, last) else [])]
            results = [value for value in node.outputs[3:] if value.name]
        elif is_op(node, "Add", "Sub", "Sum", "Where", "Mul", "Div"):
            slots = [i for i, x in enumerate(node.inputs) if x and self._widths.get(x) != 1]
            is_scaling = slots == [0] or (slots == [1] and is_op(node, "Mul"))
            if is_op(node, "Mul", "Div") and not is_scaling:
                return [], []
            results = list(node.outputs)
        elif is_op(node, "Cast", "Identity", "Neg", *_REGROUPING_OPS) or _spares_channels(node):
            slots = list(range(len(node.inputs) if is_op(node, "Concat") else 1))
            results = list(node.outputs)
        else:
            return [], []
        is_whole = slots and all(map(self.is_wide, [*(node.inputs[i] for i in slots), *results]))
        return (slots, results) if is_whole else ([], [])

    def gain_of(self, node: ir.Node) -> Gain | None:
        if is_fused_norm(node):
            slot = 1 if is_op(node, *_NORMS) else 2
            has_bias = "Simplified" not in node.op_type and input_at(node, slot + 1)
            gain = Gain((node, slot), (node, slot + 1) if has_bias else None)
            is_plain = _is_last(node.attributes.get_int("axis", -1), operand(node, 0))
        elif is_op(node, "Mul"):
            gain = Gain((node, int(is_constant(node.inputs[1]))), None)
            is_plain = all(map(self.is_wide, node.inputs)) and not all(
                map(is_constant, node.inputs)
            )
        else:
            return None
        if not (is_plain and all(self._is_vector(operand(*slot)) for slot in gain.slots)):
            return None
        if not gain.bias and is_op(add := sole_consumer(gain.result), "Add"):
            slot = 1 - add.inputs.index(gain.result)
            return Gain(gain.factors, (add, slot)) if self._is_vector(operand(add, slot)) else gain
        return gain

    def _is_vector(self, value: ir.Value) -> bool:
        shape = shape_of(value) if is_constant(value) else ()
        return self.is_wide(value) and set(shape[:-1]) <= {1} and bool(shape)


def is_fused_norm(node: ir.Node) -> bool:
    return is_op(node, *_NORMS) or is_contrib_op(node, *_SKIP_NORMS)


def is_square_sum(node: ir.Node) -> bool:
    """Tell the square in a norm that is written as several nodes."""
    is_power = is_op(node, "Pow") and scalar_of(node.inputs[1]) == 2
    is_square = is_power or (is_op(node, "Mul") and node.inputs[0] is node.inputs[1])
    reader = sole_consumer(node.outputs[0]) if is_square else None
    return is_op(reader, *_SUMS) and _reduces_channels(reader)


def is_invariant(node: ir.Node) -> bool:
    """Tell whether a rotation of its input changes nothing that comes of it."""
    is_reduction = is_op(node, *_SUMS, "ReduceL2", "ReduceSumSquare") and _reduces_channels(node)
    return is_reduction or is_op(node, "Shape", "Size") or is_square_sum(node)


def is_plain_product(node: ir.Node | None) -> bool:
    """Tell a product of a computed tensor by a stored matrix, plus at most a stored vector."""
    if not is_op(node, "MatMul", "Gemm") or is_constant(node.inputs[0]):
        return False
    layer = Layer(node)
    has_plain_bias = is_op(node, "MatMul") or layer.bias_slot is not None
    return layer.is_linear_map and is_float32(layer.weight) and has_plain_bias


def widths_of(model: ir.Model) -> dict[ir.Value, int]:
    """Return the size of each last axis that is certain, also where shape inference gave up."""
    widths: dict[ir.Value, int] = {}
    for node in model.graph.all_nodes():
        for value in (*inputs_of(node), *node.outputs):
            if value.shape is not None and isinstance(size := [1, *value.shape][-1], int):
                widths[value] = size
        if node.outputs and node.outputs[0] not in widths and (size := _width(node, widths) or 0):
            results = node.outputs[::3] if is_contrib_op(node, *_SKIP_NORMS) else node.outputs[:1]
            widths |= dict.fromkeys(results, size)
    return widths


def _width(node: ir.Node, widths: dict[ir.Value, int]) -> int | None:
    known = [widths.get(value, 0) for value in inputs_of(node)]
    if is_plain_product(node):
        return Layer(node).output_channels
    if is_op(node, *_BROADCASTING_OPS):
        return max(known) if all(known) or max(known) > 1 else None
    if is_op(node, *_UNARY_OPS) or is_fused_norm(node) or _spares_channels(node):
        return known[0]
    if is_op(node, *_SUMS) and _reduces_channels(node):
        return node.attributes.get_int("keepdims", 1)
    if is_op(node, "Reshape"):
        joined = operand(node, 1).producer()
        sizes = stored_input(*((joined, -1) if is_op(joined, "Concat") else (node, 1)))
        return max(int(sizes[-1]), 0) if sizes is not None and sizes.size else None
    return None


def _spares_channels(node: ir.Node) -> bool:
    """Tell whether it selects, joins, orders or sums whole vectors of channels."""
    if is_op(node, "Transpose"):
        order = node.attributes.get_ints("perm", ())
        return bool(order) and order[-1] == len(order) - 1
    if is_op(node, "Concat", "Gather", "Split"):
        axes = [node.attributes.get_int("axis", 0)]
    elif is_op(node, "Slice"):
        axes = [] if (stored := stored_input(node, 3)) is None else stored.tolist()
    else:
        axes = reduced_axes(node) if is_op(node, *_SUMS) else []
    rank = (rank_of(operand(node, 0)) or 0) if axes else 0
    return bool(axes) and all(axis < -1 or 0 <= axis < rank - 1 for axis in axes)


def _reduces_channels(node: ir.Node) -> bool:
    return any(_is_last(axis, operand(node, 0)) for axis in reduced_axes(node))


def _is_last(axis: int, value: ir.Value) -> bool:
    return axis in (-1, (rank_of(value) or 0) - 1)
