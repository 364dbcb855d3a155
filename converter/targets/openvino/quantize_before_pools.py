"""Quantize a MaxPool's input too, on the grid of its result, so that it runs on integers.

Quantizing keeps the order of values, so no result changes. OpenVINO does not do that by itself.
"""

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import follower_of, inputs_of, is_op, operand, scalar_of


class QuantizeBeforePools(Pass):
    def edit(self, editor: Editor) -> None:
        for pool in editor.nodes("MaxPool"):
            quantizer, source = follower_of(pool, "QuantizeLinear"), operand(pool, 0)
            if not quantizer or len(pool.outputs) > 1 or scalar_of(quantizer.inputs[1]) is None:
                continue
            dtype, grid = quantizer.outputs[0].dtype, inputs_of(quantizer)[1:]
            if dtype and dtype.is_integer() and not is_op(source.producer(), "DequantizeLinear"):
                wish = f"{source.name}/pooled"
                points = editor.before(pool, "QuantizeLinear", [source, *grid], wish, dtype)
                wide = editor.before(pool, "DequantizeLinear", [points, *grid], wish, source.dtype)
                editor.set_input(pool, 0, wide)
