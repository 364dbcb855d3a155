"""Keep ONNX Runtime from quantizing a float layer that stands between integer ones.

It would round the weight itself, with one scale for all channels. A Sum with one input parts the
layer from the DequantizeLinear before it.
"""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import MOVING_OPS, is_op, operand
from onnxq.passes.core.layers import is_layer


class ShieldFloatLayers(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(is_layer, editor.nodes()):
            source, maker = operand(node, 0), operand(node, 0).producer()
            while is_op(maker, "MaxPool", *MOVING_OPS - {"Concat"}):
                maker = operand(maker, 0).producer()
            is_float = not is_op(operand(node, 1).producer(), "DequantizeLinear")
            is_rounded = is_op(maker, "DequantizeLinear") and is_op(
                operand(maker, 0).producer(), "QuantizeLinear"
            )
            if is_float and is_rounded:
                wish = f"{source.name}/shielded"
                editor.set_input(node, 0, editor.before(node, "Sum", [source], wish, source.dtype))
