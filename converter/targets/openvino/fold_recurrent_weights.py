"""Dequantize the int8 weight of an LSTM or a GRU with a Cast and a Div, which OpenVINO folds.

In a model with quantized activations it keeps a DequantizeLinear, or a Cast and a Mul, for its
integer kernels, and then refuses the layer, whose weight must be a constant. Does nothing where
there is a zero point.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import array_of, has_type, input_at, is_op, name_of, operand
from onnxq.passes.core.quantization import QuantSpec, broadcast
from onnxq.passes.core.weights import final_reads, is_stored


class FoldRecurrentWeights(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_dequantizes_recurrent_weight, editor.nodes("DequantizeLinear")):
            points, spec = operand(node, 0), QuantSpec.of(node)
            assert spec is not None and points.shape is not None
            scale = np.atleast_1d(array_of(operand(node, 1)))
            inverse = 1 / broadcast(scale, points.shape.numpy(), spec.axis)
            divisors = editor.constant(node, name_of(operand(node, 1)), inverse)
            wide = editor.before(node, "Cast", [points], f"{points.name}/wide", to=divisors.dtype)
            editor.change(node, "Div", [wide, divisors])


def _dequantizes_recurrent_weight(node: ir.Node) -> bool:
    return (
        input_at(node, 2) is None
        and is_stored(operand(node, 0))
        and has_type(operand(node, 0), ir.DataType.INT8)
        and any(is_op(reader, "GRU", "LSTM") for reader, _ in final_reads(node.outputs[0]))
    )
