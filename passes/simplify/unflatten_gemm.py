"""Make a MatMul and an Add of a Gemm whose rows are flattened before it and restored after it.

Does nothing unless the shapes show that the leading axes come back as they were, or to a Gemm that
transposes, scales, or has other than a vector for its bias.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, operand, rank_of, sole_consumer

_DEFAULTS = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}


class UnflattenGemm(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if is_op(node, "Gemm") and _is_plain(node):
                flatten, restore = operand(node, 0).producer(), sole_consumer(node.outputs[0])
                if is_op(flatten, "Reshape") and is_op(restore, "Reshape"):
                    _unflatten(editor, operand(flatten, 0), node, restore)


def _is_plain(gemm: ir.Node) -> bool:
    bias = input_at(gemm, 2)
    has_defaults = all(x.value == _DEFAULTS[name] for name, x in gemm.attributes.items())
    return has_defaults and (bias is None or rank_of(bias) == 1)


def _unflatten(editor: Editor, source: ir.Value, gemm: ir.Node, restore: ir.Node) -> None:
    weight, bias, shape = operand(gemm, 1), input_at(gemm, 2), restore.outputs[0].shape
    if not (shape and source.shape and weight.shape) or shape.has_unknown_dim():
        return
    *rows, columns = shape
    if list(source.shape[: len(rows)]) != rows or columns != weight.shape[1]:
        return
    if len(source.shape) != len(shape):
        # The Reshape also joined the last axes, as it does an attention's heads.
        target = np.array([0] * len(rows) + [weight.shape[0]], np.int64)
        stored = editor.constant(gemm, f"{source.name}/shape", target)
        source = editor.before(
            gemm, "Reshape", [source, stored], f"{source.name}/joined", source.dtype
        )
        source.shape = ir.Shape([*rows, weight.shape[0]])
    editor.change(gemm, "MatMul", [source, weight])
    gemm.outputs[0].shape = shape
    if bias is None:
        editor.replace(restore.outputs[0], gemm.outputs[0])
    else:
        editor.change(restore, "Add", [gemm.outputs[0], bias])
