"""Give the masks of a Softmax a depth that integers can hold beside the scores.

A mask is a huge number that is added or chosen on the way to one, or that multiplies flags. With
a finite mask no row comes out as NaN, so the Where that replaces those goes too. With `for_half`,
only the finite masks that fp16 cannot hold are changed.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    MOVING_OPS,
    Array,
    array_of,
    float_makers,
    is_constant,
    is_float32,
    is_op,
    maker_at,
    operand,
    reachable,
)
from onnxq.passes.core.masks import HALF_MASK_DEPTH, MASK_DEPTH, MASK_LEVEL

_FLAG_OPS = ("Add", "Cast", "Neg", "Sub", *MOVING_OPS)
_MASKING_OPS = ("Div", "Max", "Min", "Mul", "Softmax", *_FLAG_OPS)


class BoundMasks(Pass):
    def __init__(self, *, for_half: bool = False) -> None:
        self._for_half = for_half

    def edit(self, editor: Editor) -> None:
        for node in filter(_may_mask, reachable(editor.nodes("Softmax"), _maskers_of)):
            for slot, value in enumerate(node.inputs):
                if is_constant(value) and is_float32(value) and self._has_deep(value):
                    editor.set_input(node, slot, editor.derived(node, [value], self._bounded))
        for node in () if self._for_half else filter(_replaces_nan, editor.nodes("Where")):
            editor.change(node, "Identity", [operand(node, 2)])

    def _has_deep(self, constant: ir.Value) -> bool:
        return bool(self._is_deep(array_of(constant)).any())

    def _is_deep(self, mask: Array) -> Array:
        if self._for_half:
            return np.asarray(np.isfinite(mask) & (np.abs(mask) > np.finfo(np.float16).max))
        return np.asarray(np.abs(mask) >= -MASK_LEVEL)

    def _bounded(self, mask: Array) -> Array:
        depth = HALF_MASK_DEPTH if self._for_half else MASK_DEPTH
        return np.where(self._is_deep(mask), np.copysign(depth, mask), mask)


def _maskers_of(node: ir.Node) -> list[ir.Node]:
    return [maker for maker in float_makers(node) if is_op(maker, *_MASKING_OPS)]


def _may_mask(node: ir.Node) -> bool:
    """A divisor only scales, and so does a factor of anything that is computed."""
    if not is_op(node, "Mul"):
        return not is_op(node, "Div")
    sources = reachable(
        float_makers(node), lambda x: float_makers(x) if is_op(x, *_FLAG_OPS) else ()
    )
    return all(is_op(source, *_FLAG_OPS) for source in sources)


def _replaces_nan(where: ir.Node) -> bool:
    test, softmax = maker_at(where, 0, "IsNaN"), maker_at(where, 2, "Softmax")
    return bool(test and softmax and test.inputs[0] is where.inputs[2])
