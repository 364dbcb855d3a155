"""Store the bias of an integer layer or norm as int32, on the scale of its products.

Integer kernels add the bias to their accumulator, and fuse only when it has this form. Does
nothing where an operand is not an integer with a stored scale.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array, maker_at, operand, stored_input
from onnxq.passes.core.quantization import FittedWeight

_INT32_LIMIT = 2**31 - 1
_INTEGERS = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.UINT16)


class QuantizeBiases(Pass):
    def __init__(self, ops: Sequence[str] = ("Conv", "Gemm")) -> None:
        self._ops = ops

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes(*self._ops):
            if (bias := stored_input(node, 2)) is None:
                continue
            first, second = (_integer_scale(node, index) for index in (0, 1))
            if first is None or second is None or bias.ndim != 1:
                continue
            scale = np.asarray(first * second)
            with np.errstate(all="ignore"):
                steps = np.rint(bias.astype(np.float64) / scale)
            if not (np.abs(steps) <= _INT32_LIMIT).all():
                continue
            name, fitted = operand(node, 2).name, FittedWeight(steps.astype("i4"), scale, None, 0)
            stored = fitted.write_parts(editor, node, name)
            wide = fitted.spec.write_dequantize(editor, node, stored, f"{name}/dequantized")
            editor.set_input(node, 2, wide)


def _integer_scale(layer: ir.Node, index: int) -> Array | None:
    node = maker_at(layer, index, "DequantizeLinear")
    return stored_input(node, 1) if node and operand(node, 0).dtype in _INTEGERS else None
