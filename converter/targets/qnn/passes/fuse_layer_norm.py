"""Write a decomposed norm over the last axis as LayerNormalization, with its gain and bias.

Its squares and its variance span too much for integers. Does nothing below opset 17.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    follower_of,
    input_at,
    inputs_of,
    is_constant,
    is_op,
    maker_at,
    operand,
    opset_of,
    rank_of,
    reduced_axes,
    scalar_of,
    shape_of,
)

_OPSET = 17


class FuseLayerNorm(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Div") if opset_of(editor.model) >= _OPSET else ():
            if source := _centered(operand(node, 0)):
                epsilon = _epsilon(node)
                if epsilon is not None and source.shape and isinstance(source.shape[-1], int):
                    _fuse(editor, node, source, source.shape[-1], epsilon)


def _fuse(editor: Editor, last: ir.Node, source: ir.Value, channels: int, epsilon: float) -> None:
    operands = [source]
    for op_type, neutral in (("Mul", 1), ("Add", 0)):
        follower = follower_of(last, op_type)
        stored = [x for x in inputs_of(follower) if is_constant(x)] if follower else []
        if follower and stored and shape_of(stored[0]) == (channels,):
            last = follower
        else:
            filled = np.full(channels, neutral, np.float32)
            stored = [editor.constant(last, f"{last.name}/{op_type.lower()}", filled)]
        operands.append(stored[0])
    editor.change(last, "LayerNormalization", operands, ir.AttrFloat32("epsilon", epsilon))


def _averaged(mean: ir.Value) -> ir.Value | None:
    """Return the tensor whose mean over the last axis this is."""
    if not is_op(node := mean.producer(), "ReduceMean"):
        return None
    source = operand(node, 0)
    is_last = reduced_axes(node) in ([-1], [(rank_of(source) or 0) - 1])
    keeps_axes = node.attributes.get_int("keepdims", 1)
    return source if is_last and keeps_axes else None


def _centered(value: ir.Value) -> ir.Value | None:
    """Return the tensor from which `value` is the mean taken off."""
    node = value.producer()
    is_centered = is_op(node, "Sub") and _averaged(operand(node, 1)) is node.inputs[0]
    return node.inputs[0] if node and is_centered else None


def _epsilon(division: ir.Node) -> float | None:
    """Return what is added under the root, if the divisor is the dividend's deviation."""
    centered, add = operand(division, 0), maker_at(maker_at(division, 1, "Sqrt"), 0, "Add")
    if add is None:
        return None
    variance, epsilon = sorted(inputs_of(add), key=is_constant)
    squares = _averaged(variance)
    if not is_op(square := squares.producer() if squares else None, "Mul", "Pow"):
        return None
    base, other = operand(square, 0), input_at(square, 1)
    is_square = other is base if is_op(square, "Mul") else scalar_of(other) == 2
    return scalar_of(epsilon) if is_square and _centered(base) is _centered(centered) else None
