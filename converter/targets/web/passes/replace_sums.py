"""Write every Sum with other operators, for a runtime that lacks it.

A Sum of several tensors becomes Adds. One of a single tensor is there to prevent a fusion, and so
is one that adds to a quantized product. A LeakyRelu with alpha 1 computes as little, and stays too.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, is_op, maker_at

_PARTING_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


class ReplaceSums(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Sum"):
            total, *terms = (_parted(editor, node, value) for value in inputs_of(node))
            if terms or total.dtype not in _PARTING_TYPES:
                steps = [("Add", term) for term in terms]
                editor.chain(node, total, steps, f"{node.outputs[0].name}/partial")
            else:
                editor.change(node, "LeakyRelu", [total], ir.AttrFloat32("alpha", 1.0))


def _parted(editor: Editor, reader: ir.Node, term: ir.Value) -> ir.Value:
    product = term.producer()
    if len(reader.inputs) == 1 or not is_op(product, "MatMul", "Gemm"):
        return term
    if not maker_at(product, 0, "DequantizeLinear"):
        return term
    return editor.alike(reader, "LeakyRelu", [term], f"{term.name}/parted", alpha=1.0)
