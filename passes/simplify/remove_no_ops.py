"""Remove Identity, Dropout at inference, and Cast to the type that a tensor already has.

A node whose result is a graph's output stays, unless its input can take over that name.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, is_read
from onnxq.passes.core.graph import input_at, is_op, operand, scalar_of, sole_consumer


class RemoveNoOps(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_does_nothing, editor.nodes()):
            source, result = operand(node, 0), node.outputs[0]
            if not result.is_graph_output():
                result.replace_all_uses_with(source)
                editor.remove(node)
            elif source.producer() and sole_consumer(source) is node:
                editor.replace(result, source)
                editor.remove(node)


def _does_nothing(node: ir.Node) -> bool:
    if is_op(node, "Cast"):
        return operand(node, 0).dtype == node.attributes.get_int("to")
    if is_op(node, "Dropout"):
        training = input_at(node, 2)
        mask_is_read = any(map(is_read, node.outputs[1:]))
        return not mask_is_read and (training is None or scalar_of(training) == 0)
    return is_op(node, "Identity")
