"""Write the quantized nodes between integer layers with the Add and Mul that have integer kernels.

Stored numbers become integers. A HardSigmoid reads its input at a smaller scale
and adds a number, and quantizing then clips the sum. A HardSwish multiplies its input by that.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, NamedNodesPass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.gates import GATE_SUFFIX
from onnxq.passes.core.graph import (
    Array,
    array_of,
    follower_of,
    inputs_of,
    is_constant,
    is_op,
    maker_of,
    name_of,
    operand,
    scalar_of,
)
from onnxq.passes.core.quantization import FittedWeight, QuantSpec

_BYTES = FORMATS["uint8"]
_STEPS = _BYTES.highest
_MOST_REPEATED = 2**13


class IntegerOperands(NamedNodesPass):
    def edit(self, editor: Editor) -> None:
        for node in self.named(editor):
            if is_op(node, "Add", "Sub", "Mul", "Div"):
                _store_numbers(editor, node)
            elif is_op(node, "HardSwish"):
                editor.change(node, "Mul", [operand(node, 0), _gate(editor, node)])
            elif is_op(node, "HardSigmoid") and _is_clipped_by_quantizer(node):
                alpha = node.attributes.get_float("alpha", 0.2)
                beta = node.attributes.get_float("beta", 0.5)
                editor.change(node, "Add", _terms(editor, node, alpha, beta))


def _store_numbers(editor: Editor, node: ir.Node) -> None:
    for index, value in enumerate(inputs_of(node)):
        if is_constant(value):
            numbers = array_of(value)
            inverses = {"Sub": ("Add", -numbers), "Div": ("Mul", 1 / numbers)}
            op_type, numbers = inverses.get(node.op_type, (node.op_type, numbers))
            other = operand(node, 1 - index)
            stored = _integers(editor, node, name_of(value), _for_a_row(numbers, other))
            editor.change(node, op_type, [other, stored])


def _for_a_row(factors: Array, image: ir.Value) -> Array:
    """Repeat those of the channels along the width, or the kernel starts afresh at each pixel."""
    width = image.shape[-1] if image.shape and factors.ndim > 1 else None
    if not isinstance(width, int) or factors.size == 1 or factors.shape[-1] > 1:
        return factors
    return np.repeat(factors, width, -1) if factors.size * width <= _MOST_REPEATED else factors


def _integers(editor: Editor, near: ir.Node, wish: str, numbers: Array) -> ir.Value:
    """`numbers` is one number, or positive factors that were chosen to lie on the grid."""
    step, zero_point = np.abs(numbers).max() / _STEPS or 1, _STEPS * (numbers.min() < 0)
    spec = QuantSpec(_BYTES, np.array(step, np.float32), np.array(zero_point))
    parts = FittedWeight.of(spec, spec.quantize(numbers)).parts.values()
    stored = [editor.constant(near, wish, part) for part in parts]
    return spec.write_dequantize(editor, near, stored, f"{wish}/dequantized")


def _terms(editor: Editor, node: ir.Node, alpha: float, beta: float) -> list[ir.Value]:
    points, scale, zero_point = inputs_of(maker_of(operand(node, 0)))
    wish = f"{node.name}/slope"
    smaller = editor.constant(node, wish, np.asarray(array_of(scale) * np.float32(alpha)))
    sloped = editor.before(node, "DequantizeLinear", [points, smaller, zero_point], wish)
    return [sloped, _integers(editor, node, f"{node.name}/offset", np.array(beta))]


def _gate(editor: Editor, node: ir.Node) -> ir.Value:
    wish, scale = f"{node.name}{GATE_SUFFIX}", np.array(1 / _STEPS, np.float32)
    total = editor.before(node, "Add", _terms(editor, node, 1 / 6, 0.5), wish)
    spec = QuantSpec(_BYTES, scale, zero_point := np.zeros((), np.uint8))
    stored = [editor.constant(node, f"{node.name}/grid", part) for part in (scale, zero_point)]
    points = spec.write_quantize(editor, node, [total, *stored], wish)
    return spec.write_dequantize(editor, node, [points, *stored], wish)


def _is_clipped_by_quantizer(node: ir.Node) -> bool:
    """Training, or an edit of the plan, may have given it a range beyond 0 and 1."""
    quantizer = follower_of(node, "QuantizeLinear")
    if not quantizer or node.attributes.get_float("alpha", 0.2) <= 0:
        return False
    scale, zero_point = map(scalar_of, quantizer.inputs[1:])
    return zero_point == 0 and (scale or 1) * _STEPS < 1 + 0.5 / _STEPS
