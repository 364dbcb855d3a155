"""Store an embedding table once, where a MatMul holds a transposed copy of it.

Does nothing unless every value is the same, or in a subgraph.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, is_constant, is_op, operand, shape_of


class TieTables(Pass):
    def edit(self, editor: Editor) -> None:
        graph = editor.model.graph
        tables = [operand(node, 0) for node in graph if is_op(node, "Gather")]
        for node in graph:
            if not is_op(node, "MatMul"):
                continue
            if table := next((x for x in tables if _is_transpose(operand(node, 1), x)), None):
                editor.set_input(node, 1, editor.transpose(node, table))


def _is_transpose(weight: ir.Value, table: ir.Value) -> bool:
    return (
        is_constant(weight)
        and is_constant(table)
        and weight is not table
        and len(shape_of(table)) == 2
        and shape_of(weight) == shape_of(table)[::-1]
        and np.array_equal(array_of(weight), array_of(table).T)
    )
