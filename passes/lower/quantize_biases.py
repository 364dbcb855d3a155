"""Store the bias of an integer Conv or Gemm as int32, on the scale of the layer's products.

Integer kernels add the bias to their accumulator, and fuse only when it has this form. Does
nothing where an operand is not an 8-bit integer with a stored scale.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array, is_op, operand, stored_input

_INT32_LIMIT = 2**31 - 1


class QuantizeBiases(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not is_op(node, "Conv", "Gemm") or (bias := stored_input(node, 2)) is None:
                continue
            first, second = (_integer_scale(operand(node, index)) for index in (0, 1))
            if first is None or second is None or bias.ndim != 1:
                continue
            scale = np.asarray(first * second)
            with np.errstate(all="ignore"):
                steps = np.rint(bias.astype(np.float64) / scale)
            if not (np.abs(steps) <= _INT32_LIMIT).all():
                continue
            name = operand(node, 2).name
            operands = [
                editor.constant(node, f"{name}/quantized", steps.astype(np.int32)),
                editor.constant(node, f"{name}/scale", scale),
            ]
            restored = editor.before(
                node, "DequantizeLinear", operands, f"{name}/dequantized", axis=0
            )
            editor.set_input(node, 2, restored)


def _integer_scale(value: ir.Value) -> Array | None:
    if not is_op(node := value.producer(), "DequantizeLinear"):
        return None
    is_integer = operand(node, 0).dtype in (ir.DataType.INT8, ir.DataType.UINT8)
    return stored_input(node, 1) if is_integer else None
