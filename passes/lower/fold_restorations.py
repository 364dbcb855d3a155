"""Restore with a Cast and a Mul the weights that no kernel takes in their narrow form.

ONNX Runtime computes those once, as it loads the model, and then runs the layer as fast as in
float32. It would run a DequantizeLinear at every call. Does nothing where the scale is 16-bit.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    array_of,
    input_at,
    is_constant,
    is_float32,
    is_op,
    name_of,
    operand,
    rank_of,
    shape_of,
)
from onnxq.passes.core.weights import is_stored

_FLOAT = ir.DataType.FLOAT


class FoldRestorations(Pass):
    def __init__(self, is_kept: Callable[[ir.Node], bool] = lambda _: False) -> None:
        """`is_kept` tells whether a DequantizeLinear stays."""
        self._is_kept = is_kept

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not is_op(node, "DequantizeLinear") or not is_stored(operand(node, 0)):
                continue
            scale = operand(node, 1)
            if is_constant(scale) and is_float32(scale) and not self._is_kept(node):
                _fold(editor, node)


def _fold(editor: Editor, node: ir.Node) -> None:
    points, zero_point = operand(node, 0), input_at(node, 2)
    wide = editor.before(node, "Cast", [points], f"{points.name}/wide", to=_FLOAT)
    if zero_point and array_of(zero_point).astype(np.float32).any():
        offset = _spread(editor, node, zero_point)
        wide = editor.before(node, "Sub", [wide, offset], f"{points.name}/centered")
    editor.change(node, "Mul", [wide, _spread(editor, node, operand(node, 1))])


def _spread(editor: Editor, node: ir.Node, numbers: ir.Value) -> ir.Value:
    """Return scales or zero points as floats that broadcast against the weight."""
    points, wish = operand(node, 0), name_of(numbers)
    axis, block = node.attributes.get_int("axis", 1), node.attributes.get_int("block_size", 0)
    if rank_of(numbers) and not block:
        shaped = array_of(numbers).reshape(-1, *[1] * ((rank_of(points) or 2) - 1 - axis))
        numbers = editor.constant(node, wish, shaped)
    is_blocked = block and shape_of(numbers)[axis] > 1
    if not is_float32(numbers):
        numbers = editor.before(node, "Cast", [numbers], f"{wish}/wide", to=_FLOAT)
    if not is_blocked:
        return numbers
    assert points.shape is not None
    blocks = np.arange(points.shape.numpy()[axis], dtype=np.int32) // block
    indices = editor.constant(node, f"{wish}/blocks", blocks)
    return editor.before(node, "Gather", [numbers, indices], f"{wish}/spread", axis=axis)
