"""Write an integer matrix product and its bias so that ONNX Runtime fuses the product.

The runtime first rewrites a MatMul and an Add as a Gemm, and a Gemm has an integer kernel only with
static ranges and an int32 bias. It leaves a product of rank 3 and up alone if the bias has that
rank too, and any product that a Sum follows. Does nothing to a Gemm whose bias is stored as int32.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass
from onnxq.passes.core.graph import (
    array_of,
    follower_of,
    input_at,
    is_constant,
    is_op,
    operand,
    rank_of,
)


class ShapeBiases(NamedNodesPass):
    def edit(self, editor: Editor) -> None:
        for node in self.named(editor):
            if is_op(node, "Gemm"):
                _part_bias(editor, node)
            elif is_op(node, "MatMul") and (add := follower_of(node, "Add")):
                _shape_addend(editor, node.outputs[0], add)


def _part_bias(editor: Editor, gemm: ir.Node) -> None:
    bias = input_at(gemm, 2)
    if not is_constant(bias) or gemm.attributes.get_float("beta", 1.0) != 1:
        return
    gemm.resize_inputs(2)
    editor.append_to(gemm.outputs[0], "Sum", bias, suffix="product")


def _shape_addend(editor: Editor, product: ir.Value, add: ir.Node) -> None:
    index = 1 - add.inputs.index(product)
    addend, rank = operand(add, index), rank_of(product) or 0
    if rank >= 3 and (rank_of(addend) or 0) > 1:
        return
    if rank >= 3 and is_constant(addend):
        shaped = array_of(addend).reshape(*[1] * (rank - 1), -1)
        editor.set_input(add, index, editor.constant(add, f"{addend.name}/shaped", shaped))
    else:
        add.op_type, editor.modified = "Sum", True
