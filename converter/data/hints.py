"""What a graph reveals about the values and sizes that its inputs may have."""

import re
from collections.abc import Iterator
from typing import Literal

import onnx_ir as ir

from onnxq.passes.core.graph import input_at, is_op, name_of
from onnxq.passes.core.record_key import TASK_KEY

TextUse = Literal["pairs", "apart", "joined", "running"]
"""How a model takes the texts of a row.

A reranker needs `pairs`, and an embedder reads each `apart`. Another encoder gets two `joined` as
a pair, if there are two. A language model reads them all as `running` text.
"""

# Operators whose result holds values of their first input, or of any input for Concat.
_REARRANGING = (
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
_SAME_SHAPE = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear")


def text_use(model: ir.Model) -> TextUse:
    outputs = model.graph.outputs
    names = [name_of(output).lower() for output in outputs]
    task = model.metadata_props.get(TASK_KEY)
    if task == "embedding" or all(re.search("embed|hidden_state|pooler", name) for name in names):
        return "apart"
    is_score = all(x.shape is not None and x.shape.dims[1:] in ((), (1,)) for x in outputs)
    return "pairs" if is_score or "start_logits" in names else "joined"


def table_size(value: ir.Value) -> int | None:
    """Return the length of the shortest table that `value` indexes."""
    sizes = [
        _size(input_at(node, 0), node.attributes.get_int("axis", 0))
        for node, index in _readers(value, _REARRANGING)
        if index == 1 and is_op(node, "Gather", "GatherElements")
    ]
    return min(filter(None, sizes), default=None)


def compared_number(value: ir.Value) -> int | None:
    """Return an integer that the graph tests `value` for, such as a sample rate."""
    for node, index in _readers(value, _REARRANGING):
        other = input_at(node, 1 - index) if is_op(node, "Equal") else None
        tensor = None if other is None else ir.convenience.get_const_tensor(other)
        if tensor is not None and tensor.size == 1 and tensor.dtype.is_integer():
            return int(tensor.numpy().item())
    return None


def known_words(value: ir.Value) -> list[str]:
    """Return the categories or vocabulary that `value` is looked up in."""
    return [
        word
        for node, _ in _readers(value, _REARRANGING)
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.STRINGS
        for word in attribute.as_strings()
    ]


def weighted_sizes(value: ir.Value, rank: int) -> dict[int, int]:
    """Return the sizes, by axis, that the weights of the first layer demand of `value`."""
    sizes = {}
    for node, index in _readers(value, (*_SAME_SHAPE, "Add", "Div", "Mul", "Relu", "Sub")):
        weight, attributes = input_at(node, 1), node.attributes
        if index != 0:
            continue
        if is_op(node, "Conv") and (channels := _size(weight, 1)):
            sizes[1] = channels * attributes.get_int("group", 1)
        elif is_op(node, "ConvTranspose") and (channels := _size(weight, 0)):
            sizes[1] = channels
        elif is_op(node, "MatMul") and (features := _size(weight, -2) or _size(weight, 0)):
            sizes[rank - 1] = features
        elif is_op(node, "Gemm") and (features := _size(weight, attributes.get_int("transB", 0))):
            sizes[1 - attributes.get_int("transA", 0)] = features
    return sizes


def likely_rank(value: ir.Value) -> int:
    """Return a rank for an input that declares none."""
    for node, index in _readers(value, _SAME_SHAPE):
        if index == 0 and is_op(node, "Conv", "ConvTranspose"):
            return len(_shape(input_at(node, 1)) or range(4))
    return 2


def _readers(value: ir.Value, through: tuple[str, ...]) -> Iterator[tuple[ir.Node, int]]:
    pending, seen = [value], set()
    while pending:
        for node, index in pending.pop().uses():
            yield node, index
            if is_op(node, *through) and (index == 0 or is_op(node, "Concat")) and node not in seen:
                seen.add(node)
                pending += node.outputs


def _shape(value: ir.Value | None) -> ir.Shape | None:
    while value is not None and is_op(node := value.producer(), *_SAME_SHAPE):
        value = input_at(node, 0)
    if value is None:
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return value.shape if tensor is None else ir.Shape(tensor.shape.numpy())


def _size(value: ir.Value | None, axis: int) -> int | None:
    shape = _shape(value)
    size = shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None
