"""Leave no Relu or Clip between a node and the QuantizeLinear of its result.

It goes where rounding clips as it does. Training or an edit of the plan may have made the range
wider, and then it stays, with its input rounded alike.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    array_of,
    inputs_of,
    is_op,
    operand,
    rectifier_ceiling,
    sole_consumer,
)


class AbsorbRectifiers(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not (ceiling := rectifier_ceiling(node)):
                continue
            source, rounding = operand(node, 0), sole_consumer(node.outputs[0])
            if is_op(source.producer(), "DequantizeLinear") or not is_op(
                rounding, "QuantizeLinear"
            ):
                continue
            if _clips_at(rounding, ceiling):
                editor.set_input(rounding, 0, source)
            else:
                _, *parameters = inputs_of(rounding)
                wish, grid = f"{source.name}/rounded", rounding.outputs[0].dtype
                points = editor.before(node, "QuantizeLinear", [source, *parameters], wish, grid)
                restored = editor.before(node, "DequantizeLinear", [points, *parameters], wish)
                editor.set_input(node, 0, restored)


def _clips_at(rounding: ir.Node, ceiling: float) -> bool:
    scale, zero_point = (array_of(value) for value in inputs_of(rounding)[1:])
    highest = 2 ** (8 * zero_point.itemsize) - 1
    return bool(zero_point == 0 and ceiling / scale > highest - 0.5)
