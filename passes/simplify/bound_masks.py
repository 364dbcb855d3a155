"""Give the masks of a Softmax a depth that integers can hold beside the scores.

Exporters write the lowest float32 or minus infinity. With a finite mask no row comes out as NaN,
so the Where that replaces those goes too. With `for_half`, only the finite masks that fp16 cannot
hold are changed.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    MOVING_OPS,
    Array,
    array_of,
    inputs_of,
    is_constant,
    is_float32,
    is_op,
    operand,
    reachable,
)

_DEPTH, _HALF_DEPTH = -1000, -10_000
_MASKING_OPS = ("Add", "Cast", "Max", "Min", "Mul", "Softmax", *MOVING_OPS)


class BoundMasks(Pass):
    def __init__(self, *, for_half: bool = False) -> None:
        self._for_half = for_half

    def edit(self, editor: Editor) -> None:
        softmaxes = [node for node in editor.nodes() if is_op(node, "Softmax")]
        for node in reachable(softmaxes, _maskers_of):
            for slot, value in enumerate(node.inputs):
                if is_constant(value) and is_float32(value) and self._has_deep(value):
                    editor.set_input(node, slot, editor.derived(node, [value], self._bounded))
        for node in () if self._for_half else filter(_replaces_nan, editor.nodes()):
            editor.change(node, "Identity", [operand(node, 2)])

    def _has_deep(self, constant: ir.Value) -> bool:
        return bool(self._is_deep(array_of(constant)).any())

    def _is_deep(self, mask: Array) -> Array:
        if self._for_half:
            return np.asarray(np.isfinite(mask) & (mask < np.finfo(np.float16).min))
        return mask < _DEPTH

    def _bounded(self, mask: Array) -> Array:
        return np.where(self._is_deep(mask), _HALF_DEPTH if self._for_half else _DEPTH, mask)


def _maskers_of(node: ir.Node) -> list[ir.Node]:
    makers = (value.producer() for value in inputs_of(node) if is_float32(value))
    return [maker for maker in makers if is_op(maker, *_MASKING_OPS)]


def _replaces_nan(node: ir.Node) -> bool:
    if not is_op(node, "Where") or not is_op(test := operand(node, 0).producer(), "IsNaN"):
        return False
    return test.inputs[0] is node.inputs[2] and is_op(operand(node, 2).producer(), "Softmax")
