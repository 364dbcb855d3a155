"""Give an Attention its query, key and value as [batch, length, heads × head size].

That spares the Reshape and Transpose on each of them and on the result. A RotaryEmbedding or a
norm of each head may lie between. Does nothing unless all four can do without their Transpose.
"""

from typing import TypeGuard

import onnx_ir as ir

from onnxq.passes.core.attention import swaps_heads
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, maker_of, operand, rank_of, sole_consumer


class PackHeads(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_can_pack, editor.nodes("Attention")):
            _pack(editor, node)


def _is_head_norm(node: ir.Node | None) -> TypeGuard[ir.Node]:
    return (
        is_op(node, "RMSNormalization")
        and node.attributes.get_int("axis", -1) == -1
        and rank_of(operand(node, 1)) == 1
    )


def _can_pack(attention: ir.Node) -> bool:
    swap = sole_consumer(attention.outputs[0])
    join = sole_consumer(swap.outputs[0]) if swaps_heads(swap) else None
    return (
        is_op(join, "Reshape")
        and _is_packed_form(join.outputs[0], operand(join, 0))
        and all(_comes_from_swap(operand(attention, index)) for index in range(3))
    )


def _is_packed_form(packed: ir.Value, split: ir.Value) -> bool:
    """Tell whether the two ends of a Reshape differ only in whether the heads have an axis."""
    if not packed.shape or not split.shape or split.shape.has_unknown_dim():
        return False
    return len(packed.shape) == 3 and packed.shape[:2] == split.shape[:2]


def _comes_from_swap(value: ir.Value, may_rotate: bool = True) -> bool:
    node, shape = value.producer(), value.shape
    if not shape or len(shape) != 4 or not (shape.is_static(1) and shape.is_static(3)):
        return False
    if sole_consumer(value) is None:
        return False
    if _is_head_norm(node) or (may_rotate and is_op(node, "RotaryEmbedding")):
        return _comes_from_swap(operand(node, 0), False)
    return swaps_heads(node)


def _pack(editor: Editor, attention: ir.Node) -> None:
    for name, index in (("q_num_heads", 0), ("kv_num_heads", 1)):
        attention.attributes.add(ir.AttrInt64(name, _size(operand(attention, index), 1)))
    for index in range(3):
        editor.set_input(attention, index, _packed(editor, operand(attention, index), attention))
    (swap,) = attention.outputs[0].consumers()
    (join,) = swap.outputs[0].consumers()
    editor.replace(join.outputs[0], attention.outputs[0])


def _packed(editor: Editor, value: ir.Value, reader: ir.Node) -> ir.Value:
    """Return [batch, heads, length, head size] as [batch, length, heads × head size]."""
    if is_op(node := maker_of(value), "RotaryEmbedding"):
        node.attributes.add(ir.AttrInt64("num_heads", _size(value, 1)))
        editor.set_input(node, 0, source := _packed(editor, operand(node, 0), node))
        value.shape = source.shape
        return value
    assert value.shape is not None
    batch, length, width = value.shape[0], value.shape[2], _size(value, 1) * _size(value, 3)
    split = _unswapped(editor, value)
    if is_op(view := split.producer(), "Reshape") and _is_packed_form(operand(view, 0), split):
        return operand(view, 0)
    target = editor.integers(reader, f"{split.name}/shape", [0, 0, width])
    packed = editor.before(reader, "Reshape", [split, target], f"{split.name}/packed", split.dtype)
    packed.shape = ir.Shape([batch, length, width])
    return packed


def _unswapped(editor: Editor, value: ir.Value) -> ir.Value:
    """Return [batch, heads, length, head size] as [batch, length, heads, head size]."""
    if swaps_heads(node := maker_of(value)):
        return operand(node, 0)
    editor.set_input(node, 0, source := _unswapped(editor, operand(node, 0)))
    value.shape = source.shape
    return value


def _size(value: ir.Value, axis: int) -> int:
    size = value.shape and value.shape[axis]
    assert isinstance(size, int)
    return size
