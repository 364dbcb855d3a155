"""Nudge each weight's scales, so that a 16-bit layer's multipliers have few significant bits.

A kernel multiplies its sums by `input scale × weight scale / output scale`. One that holds this to
fewer bits than its result shifts each channel by the error times the zero point. Does nothing to
a layer with an 8-bit result, where that stays far under a step.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    array_of,
    has_type,
    is_constant,
    is_op,
    name_of,
    operand,
    sole_consumer,
)
from onnxq.passes.core.layers import layers_of

_WIDE = ir.DataType.UINT16


class RoundMultipliers(Pass):
    def __init__(self, bits: int) -> None:
        self._bits = bits

    def edit(self, editor: Editor) -> None:
        for layer in layers_of(editor.model).values():
            source, weight = (operand(layer.node, slot).producer() for slot in (0, 1))
            result = sole_consumer(layer.output)
            if not is_op(source, "DequantizeLinear") or not is_op(weight, "DequantizeLinear"):
                continue
            is_wide = is_op(result, "QuantizeLinear") and has_type(result.outputs[0], _WIDE)
            if result and is_wide and is_constant(weight.inputs[0]):
                before, after = (float(array_of(operand(x, 1))) for x in (source, result))
                self._round(editor, weight, before / after)

    def _round(self, editor: Editor, restoring: ir.Node, ratio: float) -> None:
        scales = array_of(stored := operand(restoring, 1))
        fractions, exponents = np.frexp(scales.astype(np.float64) * ratio)
        multipliers = np.ldexp(np.rint(np.ldexp(fractions, self._bits)), exponents - self._bits)
        rounded = np.asarray(multipliers / ratio, np.float32)
        if not np.array_equal(rounded, scales):
            editor.set_input(restoring, 1, editor.constant(restoring, name_of(stored), rounded))
