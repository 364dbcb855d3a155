"""Restore with a Cast and a Mul the weights that no layer takes in their narrow form.

ONNX Runtime computes those once, as it loads the model, and can then repack the weight of an LSTM.
It would run a DequantizeLinear at every call. Does nothing where there is a zero point.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    input_at,
    is_float32,
    is_op,
    name_of,
    operand,
    rank_of,
    stored_input,
)
from onnxq.passes.core.weights import is_stored


class FoldRestorations(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not is_op(node, "DequantizeLinear") or input_at(node, 2) is not None:
                continue
            points, scale = operand(node, 0), stored_input(node, 1)
            if scale is None or not is_stored(points) or not is_float32(operand(node, 1)):
                continue
            trailing = (rank_of(points) or 2) - 1 - node.attributes.get_int("axis", 1)
            shaped = scale.reshape(-1, *[1] * trailing) if scale.ndim else scale
            factors = editor.constant(node, name_of(operand(node, 1)), shaped)
            wide = editor.before(
                node, "Cast", [points], f"{points.name}/wide", to=ir.DataType.FLOAT
            )
            editor.change(node, "Mul", [wide, factors])
