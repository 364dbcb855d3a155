"""Dequantize with a Cast and a Mul the weights that no kernel takes in their narrow form.

ONNX Runtime computes those once, as it loads the model, and then runs the layer as fast as in
float32. It would run a DequantizeLinear at every call. Does nothing where the scale is 16-bit.
"""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, is_float32, name_of, operand, static_shape
from onnxq.passes.core.quantization import QuantSpec, broadcast
from onnxq.passes.core.weights import is_stored


class FoldDequantization(Pass):
    def __init__(self, is_kept: Callable[[ir.Node], bool] = lambda _: False) -> None:
        """`is_kept` tells whether a DequantizeLinear stays."""
        self._is_kept = is_kept

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("DequantizeLinear"):
            is_weight = is_stored(operand(node, 0))
            spec = QuantSpec.of(node) if is_weight and is_float32(node.inputs[1]) else None
            if spec and not self._is_kept(node):
                _fold(editor, node, spec)


def _fold(editor: Editor, node: ir.Node, spec: QuantSpec) -> None:
    points = operand(node, 0)
    wide = editor.cast(node, points, f"{points.name}/wide", ir.DataType.FLOAT)
    if spec.has_offset:
        offset = _parameter(editor, node, 2, spec)
        wide = editor.before(node, "Sub", [wide, offset], f"{points.name}/centered")
    editor.change(node, "Mul", [wide, _parameter(editor, node, 1, spec)])


def _parameter(editor: Editor, node: ir.Node, index: int, spec: QuantSpec) -> ir.Value:
    """Return the scales or the zero points as floats that broadcast against the weight."""
    numbers, shape = operand(node, index), static_shape(operand(node, 0))
    wish = name_of(numbers)
    assert shape is not None
    if spec.axis is not None and not spec.block_size:
        numbers = editor.constant(node, wish, broadcast(array_of(numbers), shape, spec.axis))
    elif spec.axis is not None and spec.block_size and shape[spec.axis] <= spec.block_size:
        spec = replace(spec, block_size=None)
    return spec.write_broadcast(editor, node, numbers, wish, shape)
