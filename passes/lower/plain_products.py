"""Write a product with a narrow weight in the form that ONNX Runtime runs on MatMulNBits.

The weight must be untransposed, and a constant of the product's own graph. A subgraph gets an outer
one through a Transpose that changes nothing, which the runtime computes as it loads the model.
It takes a Relu or a Clip after the product for part of a QDQ group, so a one-input Sum parts them.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass
from onnxq.passes.core.graph import (
    follower_of,
    input_at,
    inputs_of,
    is_constant,
    is_float,
    is_op,
    maker_at,
    operand,
    rank_of,
    shape_of,
)
from onnxq.passes.core.layers import Layer

_SHORTEST_BLOCK = 16


class PlainProducts(NamedNodesPass):
    def edit(self, editor: Editor) -> None:
        for node in self.named(editor):
            if node.attributes.get_int("transB", 0):
                write_as_matmul(editor, node)
            if right := maker_at(node, 1, "DequantizeLinear"):
                _bring_inside(editor, right)
            if follower_of(node, "Relu", "Clip"):
                editor.append_to(node.outputs[0], "Sum", suffix="product")


def has_packed_kernel(dequantizer: ir.Node) -> bool:
    """Tell whether MatMulNBits takes the weight behind this DequantizeLinear."""
    points, product = operand(dequantizer, 0), follower_of(dequantizer, "MatMul", "Gemm")
    if not product or is_float(points) or rank_of(points) != 2:
        return False
    if product.attributes.get_int("transA", 0) or product.attributes.get_int("transB", 0):
        return False
    if block := dequantizer.attributes.get_int("block_size", 0):
        return block >= _SHORTEST_BLOCK and block.bit_count() == 1
    return points.shape is not None and points.shape.numpy()[0] >= _SHORTEST_BLOCK


def _bring_inside(editor: Editor, dequantizer: ir.Node) -> None:
    for index, value in enumerate(inputs_of(dequantizer)):
        if value.graph is not dequantizer.graph and (rank := rank_of(value)):
            wish, order = f"{value.name}/local", [*range(rank)]
            local = editor.alike(dequantizer, "Transpose", [value], wish, perm=order)
            editor.set_input(dequantizer, index, local)


def write_as_matmul(editor: Editor, node: ir.Node) -> bool:
    """Tell whether `node` is now a MatMul with a matrix behind a DequantizeLinear."""
    right, attributes = maker_at(node, 1, "DequantizeLinear"), node.attributes
    if not right or rank_of(operand(right, 0)) not in (None, 2):
        return False
    if node.op_type == "MatMul":
        return True
    if Layer(node).is_scaled or attributes.get_int("transA", 0) != 0:
        return False
    if attributes.get_int("transB", 0):
        matrices = [v for v in right.inputs if v and (v is right.inputs[0] or rank_of(v) == 2)]
        for value in matrices:
            editor.set_input(right, right.inputs.index(value), _transposed(editor, right, value))
        axis = right.attributes.get_int("axis", 1)
        right.attributes["axis"] = ir.AttrInt64("axis", 1 - axis)
    bias = input_at(node, 2)
    editor.change(node, "MatMul", node.inputs[:2])
    if bias:
        editor.append_to(node.outputs[0], "Add", bias, suffix="product")
    return True


def _transposed(editor: Editor, reader: ir.Node, weight: ir.Value) -> ir.Value:
    """A weight that others read stays stored once."""
    if is_constant(weight) and len(weight.uses()) == 1:
        return editor.derived(reader, [weight], np.transpose, shape=shape_of(weight)[::-1])
    if is_op(maker := weight.producer(), "Transpose"):
        return operand(maker, 0)
    return editor.transpose(reader, weight)
