"""Let quantizing do the work of a Relu or Clip between a node and the QuantizeLinear of its result.

Training or an edit of the plan may have made the range wider than the rectifier's. The result is
then quantized to that one first.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    array_of,
    follower_of,
    inputs_of,
    maker_at,
    operand,
    rectifier_ceiling,
)


class AbsorbRectifiers(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Relu", "Clip"):
            ceiling, quantizer = rectifier_ceiling(node), follower_of(node, "QuantizeLinear")
            if ceiling and quantizer and not maker_at(node, 0, "DequantizeLinear"):
                source = operand(node, 0)
                editor.set_input(quantizer, 0, _clipped(editor, source, quantizer, ceiling))


def _clipped(editor: Editor, value: ir.Value, quantizer: ir.Node, ceiling: float) -> ir.Value:
    scale, zero_point = map(array_of, inputs_of(quantizer)[1:])
    highest = np.iinfo(zero_point.dtype).max
    if zero_point == 0 and ceiling / scale > highest - 0.5:
        return value
    top, wish = min(ceiling, float(scale) * (highest - int(zero_point))), f"{value.name}/clipped"
    parts = np.array((top or scale) / highest, np.float32), np.zeros_like(zero_point)
    parameters = [editor.constant(quantizer, wish, part) for part in parts]
    grid = quantizer.outputs[0].dtype
    points = editor.before(quantizer, "QuantizeLinear", [value, *parameters], wish, grid)
    return editor.before(quantizer, "DequantizeLinear", [points, *parameters], wish)
