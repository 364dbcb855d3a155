"""Let a RotaryEmbedding take whole heads, where the graph cuts off their start and joins it again.

Does nothing unless two Slices part the last axis at one place, and only the first part is rotated.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, maker_of, operand, rank_of, scalar_of

_RANK = 4
_LAST_AXIS = (-1, _RANK - 1)


class FusePartialRotary(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            is_pair = is_op(node, "Concat") and len(node.inputs) == 2
            if is_pair and node.attributes.get_int("axis") in _LAST_AXIS:
                _fuse(editor, node)


def _fuse(editor: Editor, join: ir.Node) -> None:
    rotary, rest = operand(join, 0).producer(), operand(join, 1)
    if not is_op(rotary, "RotaryEmbedding") or rotary.attributes.get_int("rotary_embedding_dim", 0):
        return
    first, second = _span(operand(rotary, 0)), _span(rest)
    if not first or not second or first.start or first.stop != second.start:
        return
    heads = operand(maker_of(rest), 0)
    is_whole = heads.shape is not None and second.stop == heads.shape[-1]
    if is_whole and operand(maker_of(operand(rotary, 0)), 0) is heads:
        attributes = *rotary.attributes.values(), ir.AttrInt64("rotary_embedding_dim", first.stop)
        editor.change(join, "RotaryEmbedding", [heads, *rotary.inputs[1:]], *attributes)


def _span(value: ir.Value) -> range | None:
    """Return the channels of each head that a Slice keeps."""
    if not is_op(node := value.producer(), "Slice") or rank_of(source := operand(node, 0)) != _RANK:
        return None
    start, end, axis = (scalar_of(input_at(node, index)) for index in (1, 2, 3))
    is_dense = input_at(node, 4) is None or scalar_of(input_at(node, 4)) == 1
    size = source.shape and source.shape[-1]
    if start is None or end is None or axis not in _LAST_AXIS or not is_dense:
        return None
    return range(size)[int(start) : int(end)] if isinstance(size, int) else None
