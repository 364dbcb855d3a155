"""Write a product with dynamic quantization as MatMulInteger, whose kernel then adds the bias too.

A factor that follows, such as a layer scale, goes into the weight's scales and the bias. Does
nothing to a product with static quantization, or without a stored matrix.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass
from onnxq.passes.core.graph import (
    Array,
    array_of,
    input_at,
    inputs_of,
    is_constant,
    is_op,
    maker_at,
    maker_of,
    name_of,
    operand,
    rank_of,
    shape_of,
    sole_consumer,
    stored_input,
)
from onnxq.passes.core.weights import is_stored
from onnxq.passes.lower.plain_products import write_as_matmul


class IntegerProducts(NamedNodesPass):
    def edit(self, editor: Editor) -> None:
        for node in self.named(editor):
            if _is_dynamic(node) and write_as_matmul(editor, node):
                _lower(editor, node)


def _is_dynamic(node: ir.Node) -> bool:
    left, right = (maker_at(node, index, "DequantizeLinear") for index in (0, 1))
    if not (maker_at(left, 0, "DynamicQuantizeLinear") and right):
        return False
    zero_point = stored_input(right, 2)
    return is_stored(operand(right, 0)) and (zero_point is None or not zero_point.any())


def _lower(editor: Editor, node: ir.Node) -> None:
    left, right = map(maker_of, inputs_of(node))
    (points, step, zero_point), weight = inputs_of(left), operand(right, 0)
    product, scales = node.outputs[0], array_of(operand(right, 1))
    assert weight.shape is not None
    channels = weight.shape.numpy()[-1]
    end, bias = _affine_step(product, channels, "Add") or (product, None)
    scaled, factor = _affine_step(end, channels, "Mul") or (end, None)
    # SmoothQuant's Mul belongs to the next layer.
    is_smoothing = any(is_op(reader, "DynamicQuantizeLinear") for reader in scaled.consumers())
    if factor is not None and not is_smoothing:
        end, scales, bias = scaled, scales * factor, None if bias is None else bias * factor

    name, wish = node.name, f"{product.name}/integer"
    node.name = editor.fresh_name(f"{name}/replaced")
    sums = ir.val(editor.fresh_name(wish), ir.DataType.INT32)
    editor.insert(node, "MatMulInteger", [points, weight, zero_point], [sums]).name = name
    stored = editor.constant(node, name_of(operand(right, 1)), np.asarray(scales, np.float32))
    both = editor.before(node, "Mul", [step, stored], f"{product.name}/scale")
    wide = editor.cast(node, sums, wish, ir.DataType.FLOAT)
    result = editor.before(node, "Mul", [wide, both], wish)
    both.shape, points.shape = stored.shape, operand(maker_of(points), 0).shape
    # An output's declared sizes may be wrong, and a runtime plans buffers by inner ones.
    is_declared = product.is_graph_output() and product.shape is not None
    shape = ir.Shape([None] * (rank_of(product) or 0)) if is_declared else product.shape
    sums.shape = wide.shape = result.shape = shape
    step.shape = zero_point.shape = ir.Shape([])
    if bias is not None:
        addend = editor.constant(node, f"{name}/bias", np.broadcast_to(bias, channels).copy())
        result = editor.before(node, "Add", [result, addend], wish)
    editor.replace(end, result)


def _affine_step(value: ir.Value, channels: int, op_type: str) -> tuple[ir.Value, Array] | None:
    """Return the result of the one reader of `value`, if that applies a number to each channel."""
    if not is_op(node := sole_consumer(value), op_type):
        return None
    other = input_at(node, 1 - node.inputs.index(value))
    if not is_constant(other) or len(shape := shape_of(other)) > (rank_of(value) or 1):
        return None
    numbers = array_of(other).ravel()
    is_by_channel = shape[-1:] == (channels,) and numbers.size == channels
    is_fit = (is_by_channel or numbers.size == 1) and np.isfinite(numbers).all()
    return (node.outputs[0], numbers if is_by_channel else numbers[0]) if is_fit else None
