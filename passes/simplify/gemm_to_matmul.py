"""Write a Gemm with a stored weight as a MatMul by [K, N], and an Add of its bias.

Where the rows are flattened before it and restored after it, both Reshapes go too. Does nothing to
a Gemm that scales, transposes its input, or has other than a vector for its bias.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    follower_of,
    input_at,
    is_constant,
    maker_at,
    maker_of,
    operand,
    rank_of,
    shape_of,
)
from onnxq.passes.core.layers import Layer


class GemmToMatMul(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_is_plain, editor.nodes("Gemm")):
            weight, bias = operand(node, 1), input_at(node, 2)
            if node.attributes.get_int("transB", 0):
                weight = editor.derived(node, [weight], np.transpose, shape=shape_of(weight)[::-1])
            editor.change(node, "MatMul", [operand(node, 0), weight])
            _unflatten(editor, node)
            if bias is not None:
                result = editor.append_to(node.outputs[0], "Add", bias, suffix="product")
                maker_of(result).metadata_props.update(node.metadata_props)


def _is_plain(gemm: ir.Node) -> bool:
    bias = input_at(gemm, 2)
    return (
        is_constant(operand(gemm, 1))
        and not Layer(gemm).is_scaled
        and not gemm.attributes.get_int("transA", 0)
        and (bias is None or rank_of(bias) == 1)
    )


def _unflatten(editor: Editor, product: ir.Node) -> None:
    flatten, restore = maker_at(product, 0, "Reshape"), follower_of(product, "Reshape")
    if not (flatten and restore):
        return
    source, shape = operand(flatten, 0), restore.outputs[0].shape
    if not shape or not source.shape or shape.has_unknown_dim():
        return
    rows, (depth, columns) = list(shape[:-1]), shape_of(operand(product, 1))
    if list(source.shape[: len(rows)]) != rows or shape[-1] != columns:
        return
    if len(source.shape) != len(shape):
        # The Reshape also joined the last axes, as it does an attention's heads.
        target = [0] * len(rows) + [depth]
        inputs = [source, editor.integers(product, f"{source.name}/shape", target)]
        source = editor.before(product, "Reshape", inputs, f"{source.name}/joined", source.dtype)
        source.shape = ir.Shape([*rows, depth])
    editor.set_input(product, 0, source)
    editor.replace(restore.outputs[0], product.outputs[0])
