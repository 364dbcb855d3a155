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
    follower_of,
    has_type,
    is_constant,
    maker_at,
    name_of,
    operand,
)
from onnxq.passes.core.layers import layers_of

_WIDE = ir.DataType.UINT16
# On the simulator's default chip. Later ones have more.
_BITS = 11


class RoundMultipliers(Pass):
    def edit(self, editor: Editor) -> None:
        for layer in layers_of(editor.model).values():
            source, weight = (maker_at(layer.node, slot, "DequantizeLinear") for slot in (0, 1))
            result = follower_of(layer.node, "QuantizeLinear")
            is_wide = result and has_type(result.outputs[0], _WIDE)
            if source and weight and result and is_wide and is_constant(weight.inputs[0]):
                before, after = (float(array_of(operand(x, 1))) for x in (source, result))
                self._round(editor, weight, before / after)

    def _round(self, editor: Editor, dequantizer: ir.Node, ratio: float) -> None:
        scales = array_of(stored := operand(dequantizer, 1))
        fractions, exponents = np.frexp(scales.astype(np.float64) * ratio)
        multipliers = np.ldexp(np.rint(np.ldexp(fractions, _BITS)), exponents - _BITS)
        rounded = np.asarray(multipliers / ratio, np.float32)
        if not np.array_equal(rounded, scales):
            editor.set_input(dequantizer, 1, editor.constant(dequantizer, name_of(stored), rounded))
