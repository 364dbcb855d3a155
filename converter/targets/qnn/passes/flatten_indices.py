"""Write a look-up by stored indices as a Gather by a vector of them, between two Reshapes.

Applies to GatherND without batch axes, and to Gather by a matrix or more. Does nothing where a
shape is not static.
"""

import math
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, operand, static_shape, stored_input


class FlattenIndices(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Gather", "GatherND"):
            _flatten(editor, node)


def _flatten(editor: Editor, node: ir.Node) -> None:
    source, indices = operand(node, 0), stored_input(node, 1)
    before, after = static_shape(source), static_shape(node.outputs[0])
    if indices is None or before is None or after is None or node.attributes.get_int("batch_dims"):
        return

    stored = partial(editor.integers, node, f"{node.name}/numbers")

    if is_op(node, "GatherND"):
        indexed, rest = before[: indices.shape[-1]], before[indices.shape[-1] :]
        indices = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), indexed, mode="wrap")
        rows = stored([math.prod(indexed), *rest])
        source = editor.before(node, "Reshape", [source, rows], f"{node.name}/rows", source.dtype)
    elif indices.ndim < 2:
        return
    operands, axis = [source, stored(np.ravel(indices))], node.attributes.get_int("axis", 0)
    found = editor.before(node, "Gather", operands, f"{node.name}/found", source.dtype, axis=axis)
    editor.change(node, "Reshape", [found, stored(after)])
