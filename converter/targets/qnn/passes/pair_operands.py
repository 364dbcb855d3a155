"""Write Sum, Mean, Max and Min with operators of two inputs, which have integer kernels."""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, is_float32, is_op

_PAIRWISE = {"Max": "Max", "Mean": "Add", "Min": "Min", "Sum": "Add"}


class PairOperands(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes(*_PAIRWISE):
            is_pair = is_op(node, "Max", "Min") and len(node.inputs) == 2
            if is_float32(node.outputs[0]) and not is_pair:
                _chain(editor, node)


def _chain(editor: Editor, node: ir.Node) -> None:
    total, *others = inputs_of(node)
    steps = [(_PAIRWISE[node.op_type], other) for other in others]
    if is_op(node, "Mean"):
        share = np.array(1 / len(node.inputs), np.float32)
        steps.append(("Mul", editor.constant(node, f"{node.name}/share", share)))
    editor.chain(node, total, steps, f"{node.name}/partial")
