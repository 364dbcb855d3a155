"""Write each run of nodes that moves no value as one Reshape, or as nothing.

Exporters leave many: PyTorch writes `as_strided` as a flat Reshape and a Gather of every index.
Does nothing where a shape is not static.
"""

import math

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, operand, static_shape, stored_input

_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


class FoldViews(Pass):
    def edit(self, editor: Editor) -> None:
        origins: dict[ir.Value, ir.Value] = {}
        for node in filter(_keeps_order, editor.nodes()):
            source, result = operand(node, 0), node.outputs[0]
            origin = origins[result] = origins.get(source, source)
            shape = static_shape(result)
            if shape == static_shape(origin) and not result.is_graph_output():
                result.replace_all_uses_with(origin)
                editor.remove(node)
            elif shape is not None and (origin is not source or not is_op(node, *_RESHAPES)):
                sizes = editor.integers(node, f"{result.name}/shape", shape)
                editor.change(node, "Reshape", [origin, sizes])


def _keeps_order(node: ir.Node) -> bool:
    if node.domain or not node.inputs or len(node.outputs) > 1:
        return False
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if before is None or after is None or not 0 < math.prod(before) == math.prod(after):
        return False
    if is_op(node, "Gather"):
        indices, size = stored_input(node, 1), before[node.attributes.get_int("axis", 0)]
        return indices is not None and np.array_equal(indices.ravel() % size, np.arange(size))
    if is_op(node, "Transpose"):
        order = node.attributes.get_ints("perm") or range(len(before))[::-1]
        moved = [axis for axis in order if before[axis] > 1]
        return moved == sorted(moved)
    if is_op(node, "Slice"):
        steps = stored_input(node, 4)
        return len(node.inputs) < 5 or (steps is not None and bool((steps > 0).all()))
    if is_op(node, "Pad"):
        return (pads := stored_input(node, 1)) is not None and not pads.any()
    return is_op(node, "Concat", "Expand", "Split", "Tile", *_RESHAPES)
