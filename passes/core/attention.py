"""Finding attention that is decomposed into a Softmax and the products on either side of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import onnx_ir as ir

from onnxq.passes.core.graph import (
    MOVING_OPS,
    inputs_of,
    is_constant,
    is_float32,
    is_op,
    operand,
    rank_of,
    scalar_of,
    sole_consumer,
    words,
)
from onnxq.passes.core.masks import DEEP_MASK
from onnxq.passes.core.pointwise import number_of

HEADS_FIRST = [0, 2, 1, 3]
# What scales, caps, masks, moves or quantizes the scores between a product and the Softmax.
SCORE_OPS = MOVING_OPS | words("Add Cast Div Mul Sub Sum Tanh QuantizeLinear DequantizeLinear")
_REACH = 8


@dataclass(frozen=True)
class Attention:
    """The scaled dot-product form, in float32. Its axes are batch, head, token and channel."""

    scoring: ir.Node
    mixing: ir.Node
    """Like `scoring`, a MatMul."""
    query: ir.Value
    key_transpose: ir.Node
    scale: float
    masking: ir.Node | None
    """An Add, or a Where that fills in a huge negative number."""
    scores: ir.Value
    """As `masking` reads them."""

    @property
    def value(self) -> ir.Value:
        return operand(self.mixing, 1)


def products_around(softmax: ir.Node) -> tuple[list[ir.Node], list[ir.Node]]:
    """Return the products of two computed tensors before a Softmax, and after it, nearest first."""
    return _products(softmax, ir.Node.predecessors), _products(softmax, ir.Node.successors)


def attention_products(model: ir.Model) -> set[ir.Node]:
    """Return the products around every Softmax, whatever form the attention has."""
    return {node for x in _softmaxes(model) for side in products_around(x) for node in side}


def attentions_of(model: ir.Model) -> list[Attention]:
    """Return those that the Attention operator can compute."""
    return [found for node in _softmaxes(model) if (found := _scaled_dot_product(node))]


def swaps_heads(node: ir.Node | None) -> TypeGuard[ir.Node]:
    """Tell the Transpose that puts the heads before the tokens, or back behind them."""
    return is_op(node, "Transpose") and [*node.attributes.get_ints("perm", ())] == HEADS_FIRST


def _softmaxes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if is_op(node, "Softmax")]


def _products(start: ir.Node, neighbours: Callable[[ir.Node], Sequence[ir.Node]]) -> list[ir.Node]:
    near, front = list[ir.Node](), [start]
    for _ in range(_REACH):
        near += (step := dict.fromkeys(x for node in front for x in neighbours(node)))
        front = [node for node in step if is_op(node, *SCORE_OPS)]
    products = (node for node in dict.fromkeys(near) if is_op(node, "MatMul", "Gemm"))
    return [node for node in products if not any(map(is_constant, node.inputs[:2]))]


def _scaled_dot_product(softmax: ir.Node) -> Attention | None:
    scorings, mixings = products_around(softmax)
    scores, mixing = operand(softmax, 0), sole_consumer(softmax.outputs[0])
    if mixing not in mixings or mixing.inputs[0] is not softmax.outputs[0]:
        return None
    if not is_float32(scores) or softmax.attributes.get_int("axis", -1) not in (-1, 3):
        return None
    masking = _private_maker(scores)
    sides = _sides_of(masking) if is_op(masking, "Add", "Where") else []
    for side in sides or [scores]:
        product, scale = _unscaled(side)
        if (scoring := _private_maker(product)) not in scorings:
            continue
        (query, first), (keys, second) = map(_unscaled, inputs_of(scoring)[:2])
        transpose, scale = keys.producer(), scale * first * second
        is_plain = 0 < scale < math.inf and _line_up(query, keys, operand(mixing, 1))
        if is_plain and is_op(transpose, "Transpose") and "perm" in transpose.attributes:
            masked = masking if sides else None
            return Attention(scoring, mixing, query, transpose, scale, masked, side)
    return None


def _sides_of(masking: ir.Node) -> list[ir.Value]:
    """Return the inputs that could be the scores."""
    if not all((rank_of(value) or 5) <= 4 or value.shape == () for value in inputs_of(masking)):
        return []
    first, second = inputs_of(masking)[-2:]
    if is_op(masking, "Add"):
        return [first, second]
    pairs = ((first, second), (second, first))
    return [side for side, fill in pairs if (scalar_of(fill) or 0) <= DEEP_MASK]


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """Return what `value` is a multiple of, and the factor."""
    if is_op(node := _private_maker(value), "Mul", "Div"):
        first, second = inputs_of(node)
        if is_op(node, "Mul") and scalar_of(first):
            first, second = second, first
        if number := number_of(second, first):
            source, factor = _unscaled(first)
            return source, factor * (number if is_op(node, "Mul") else 1 / number)
    return value, 1.0


def _private_maker(value: ir.Value) -> ir.Node | None:
    return value.producer() if sole_consumer(value) else None


def _line_up(*tensors: ir.Value) -> bool:
    """A MatMul would broadcast the batch or the heads, and the operator does not."""
    shapes = [value.shape for value in tensors if value.shape and len(value.shape) == 4]
    is_quantized = any(is_op(value.producer(), "DequantizeLinear") for value in tensors)
    if len(shapes) < len(tensors) or is_quantized:
        return False
    return all(len({shape[axis] == 1 for shape in shapes}) == 1 for axis in (0, 1))
