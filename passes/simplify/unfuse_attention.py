"""Write ONNX Runtime's Attention in standard nodes. Its projection keeps the node's name.

Does nothing where it has a cache or rotary positions, where its mask has a form that only a run
would tell, or below opset 11.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, is_read
from onnxq.passes.core.graph import (
    input_at,
    is_constant,
    is_contrib_op,
    maker_of,
    operand,
    opset_of,
    rank_of,
    shape_of,
)
from onnxq.passes.core.masks import DEEP_MASK

_FIRST_OPSET_WITH_RANGE = 11
_MASK, _PAST, _BIAS = 3, 4, 5


class UnfuseAttention(Pass):
    def edit(self, editor: Editor) -> None:
        if opset_of(editor.model) < _FIRST_OPSET_WITH_RANGE:
            return
        for node in editor.nodes():
            if is_contrib_op(node, "Attention") and _is_plain(node):
                editor.replace(node.outputs[0], _Writer(editor, node).attention())
                editor.remove(node)


def _is_plain(node: ir.Node) -> bool:
    mask = input_at(node, _MASK)
    return (
        is_constant(operand(node, 1))
        and input_at(node, _PAST) is None
        and not any(map(is_read, node.outputs[1:]))
        and not node.attributes.get_int("do_rotary", 0)
        and (mask is None or rank_of(mask) in (2, 3) or _holds_lengths(mask, operand(node, 0)))
    )


def _holds_lengths(mask: ir.Value, source: ir.Value) -> bool:
    """A list twice as long as the batch would hold where each row starts too."""
    if is_contrib_op(mask.producer(), "EmbedLayerNormalization"):
        return True
    return bool(mask.shape and source.shape and list(mask.shape) == [source.shape[0]])


class _Writer:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor, self._node = editor, node
        self._float = (operand(node, 1).dtype or ir.DataType.FLOAT).numpy()

    def attention(self) -> ir.Value:
        node, attributes = self._node, self._node.attributes
        projected = self._op("MatMul", *node.inputs[:2])
        maker_of(projected).name = node.name
        if bias := input_at(node, 2):
            projected = self._op("Add", projected, bias)
        heads, third = attributes["num_heads"].as_int(), shape_of(operand(node, 1))[1] // 3
        widths = attributes.get_ints("qkv_hidden_sizes") or [third] * 3

        def part(end: int, width: int) -> ir.Value:
            columns = self._op("Slice", projected, [end - width], [end], [2])
            return self._op("Reshape", columns, [0, 0, heads, width // heads])

        query, key, value = map(part, accumulate(widths), widths)
        query, value = (self._op("Transpose", x, perm=[0, 2, 1, 3]) for x in (query, value))
        scores = self._op("MatMul", query, self._op("Transpose", key, perm=[0, 2, 3, 1]))
        scale = attributes.get_float("scale", 0.0) or (widths[0] // heads) ** -0.5
        shares = self._op("Softmax", self._masked(self._op("Mul", scores, scale)), axis=3)
        mixed = self._op("Transpose", self._op("MatMul", shares, value), perm=[0, 2, 1, 3])
        return self._op("Reshape", mixed, [0, 0, widths[2]])

    def _masked(self, scores: ir.Value) -> ir.Value:
        node, attributes = self._node, self._node.attributes
        length = self._op("Gather", self._op("Shape", operand(node, 0)), 1)
        positions = self._op("Range", 0, length, 1)
        if bias := input_at(node, _BIAS):
            scores = self._op("Add", scores, bias)
        if mask := input_at(node, _MASK):
            wide = self._op("Cast", mask, to=ir.DataType.INT64)
            if rank_of(mask) == 3:
                columns = self._op("Concat", [0, 1], self._op("Reshape", length, [1]), [-1], axis=0)
                is_seen = self._op("Greater", self._op("Reshape", wide, columns), 0)
            else:
                rows = self._op("Reshape", wide, [0, 1, 1, -1])
                is_seen = self._op("Greater", rows, 0 if rank_of(mask) == 2 else positions)
            penalty = attributes.get_float("mask_filter_value", -10000.0)
            scores = self._op("Add", scores, self._op("Where", is_seen, 0.0, penalty))
        if attributes.get_int("unidirectional", 0):
            is_later = self._op("Greater", positions, self._op("Reshape", positions, [-1, 1]))
            scores = self._op("Where", is_later, DEEP_MASK, scores)
        return scores

    def _op(
        self, op_type: str, *operands: ir.Value | float | Sequence[int] | None, **attributes: Any
    ) -> ir.Value:
        inputs = [x if isinstance(x, ir.Value | None) else self._stored(x) for x in operands]
        wish = f"{self._node.name}/{op_type.lower()}"
        return self._editor.before(self._node, op_type, inputs, wish, None, **attributes)

    def _stored(self, content: float | Sequence[int]) -> ir.Value:
        if isinstance(content, float):
            array = np.array(max(content, float(np.finfo(self._float).min)), self._float)
        else:
            array = np.array(content, np.int64)
        return self._editor.constant(self._node, f"{self._node.name}/constant", array)
