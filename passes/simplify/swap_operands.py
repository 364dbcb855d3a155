"""Put the weight of a product on the right, where kernels take it: W·x becomes (xᵀ·Wᵀ)ᵀ.

Does nothing unless the left operand is a stored matrix, and the right one has a known rank.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_constant, is_op, operand, rank_of, shape_of
from onnxq.passes.core.weights import is_weight


class SwapOperands(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("MatMul", "Gemm"):
            if not is_constant(source := operand(node, 1)):
                rank = 2 if is_op(node, "Gemm") else rank_of(source)
                if is_weight(weight := operand(node, 0)) and rank_of(weight) == 2 and rank:
                    _swap(editor, node, rank)


def _swap(editor: Editor, node: ir.Node, rank: int) -> None:
    weight, source, addend = operand(node, 0), operand(node, 1), input_at(node, 2)
    attributes = node.attributes
    alpha, beta = (attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    axes = (0, 1) if attributes.get_int("transA", 0) else (1, 0)
    shape = [shape_of(weight)[axis] for axis in axes]
    matrix = editor.derived(node, [weight], lambda w: w.transpose(axes) * alpha, shape=shape)
    order = [*range(rank - 2), rank - 1, rank - 2]
    if rank > 1 and not attributes.get_int("transB", 0):
        wish = f"{source.name}/transposed"
        source = editor.before(node, "Transpose", [source], wish, weight.dtype, perm=order)
    editor.change(node, "MatMul", [source, matrix])
    result = node.outputs[0]
    if rank > 1:
        result = editor.append_to(result, "Transpose", suffix="transposed", perm=order)
    if addend is None:
        return
    if beta != 1:
        assert weight.dtype is not None
        factor = editor.constant(node, f"{node.name}/beta", np.array(beta, weight.dtype.numpy()))
        addend = editor.before(node, "Mul", [addend, factor], f"{node.name}/addend", weight.dtype)
    editor.append_to(result, "Add", addend, suffix="product")
