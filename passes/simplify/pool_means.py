"""Write a ReduceMean over all spatial axes as GlobalAveragePool, which has an integer kernel.

Does nothing where the input's rank is unknown or below 4.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_float32, is_op, operand, rank_of, reduced_axes


class PoolMeans(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_is_spatial_mean, editor.nodes()):
            keeps_axes = node.attributes.get_int("keepdims", 1)
            node.op_type, editor.modified = "GlobalAveragePool", True
            node.attributes.clear()
            node.resize_inputs(1)
            if not keeps_axes:
                editor.append_to(node.outputs[0], "Flatten", suffix="pooled")
                node.outputs[0].shape = None


def _is_spatial_mean(node: ir.Node) -> bool:
    if not is_op(node, "ReduceMean") or not is_float32(source := operand(node, 0)):
        return False
    rank, axes = rank_of(source) or 0, reduced_axes(node)
    return rank >= 4 and sorted(axis % rank for axis in axes) == list(range(2, rank))
