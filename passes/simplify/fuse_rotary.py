"""Make one RotaryEmbedding of the rotary position forms that torch's exporter leaves in parts.

One is `x * cos + rotate_half(x) * sin` where the cosines and sines are scaled, as in YaRN and
LongRoPE. The other rotates only the start of each head, between two Slices and a Concat. Does
nothing to pairs that are interleaved, or to angles that differ between the halves or between heads.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, maker_at, operand, scalar_of

_LAST_AXIS = (-1, 3)


class FuseRotary(Pass):
    def edit(self, editor: Editor) -> None:
        halves: dict[ir.Value, ir.Value] = {}
        for node in editor.model.graph:
            if is_op(node, "Add"):
                _fuse_scaled(editor, node, halves)
            elif _is_join(node):
                _fuse_partial(editor, node)


def _fuse_scaled(editor: Editor, add: ir.Node, halves: dict[ir.Value, ir.Value]) -> None:
    straight, crossed = maker_at(add, 0, "Mul"), maker_at(add, 1, "Mul")
    join = maker_at(crossed, 0, "Concat")
    minus = maker_at(join, 0, "Neg")
    if not (straight and crossed and join and minus and _is_join(join)):
        return
    heads = operand(straight, 0)
    half = _cut(heads, operand(join, 1), operand(minus, 0))
    cos, sin = (_table(operand(product, 1), heads) for product in (straight, crossed))
    if not half or not heads.shape or heads.shape[-1] != 2 * half or cos is None or sin is None:
        return
    for table in (cos, sin):
        if table not in halves:
            bounds = (
                editor.integers(add, f"{table.name}/{name}", [number])
                for name, number in (("start", 0), ("end", half), ("axis", -1))
            )
            wish = f"{table.name}/half"
            halves[table] = editor.before(add, "Slice", [table, *bounds], wish, table.dtype)
    editor.change(add, "RotaryEmbedding", [heads, halves[cos], halves[sin]])


def _table(factor: ir.Value, heads: ir.Value) -> ir.Value | None:
    """Return the [batch, length, head size] behind `factor`, if its two halves are the same."""
    if not is_op(spread := factor.producer(), "Unsqueeze") or scalar_of(input_at(spread, 1)) != 1:
        return None
    table = operand(spread, 0)
    if not heads.shape or table.shape != ir.Shape([heads.shape[0], *heads.shape[2:]]):
        return None
    node = table.producer()
    while is_op(node, "Cos", "Sin") or (is_op(node, "Mul") and scalar_of(input_at(node, 1))):
        node = operand(node, 0).producer()
    is_doubled = (
        is_op(node, "Concat")
        and node.attributes.get_int("axis") in (-1, 2)
        and tuple(node.inputs) == (node.inputs[0],) * 2
    )
    return table if is_doubled else None


def _fuse_partial(editor: Editor, join: ir.Node) -> None:
    rotary, rest = maker_at(join, 0, "RotaryEmbedding"), maker_at(join, 1, "Slice")
    if not (rotary and rest):
        return
    heads = operand(rest, 0)
    width = _cut(heads, operand(rotary, 0), operand(join, 1))
    if width and not rotary.attributes.get_int("rotary_embedding_dim", 0):
        attributes = *rotary.attributes.values(), ir.AttrInt64("rotary_embedding_dim", width)
        editor.change(join, "RotaryEmbedding", [heads, *rotary.inputs[1:]], *attributes)


def _is_join(node: ir.Node) -> bool:
    is_pair = is_op(node, "Concat") and len(node.inputs) == 2
    return is_pair and node.attributes.get_int("axis") in _LAST_AXIS


def _cut(heads: ir.Value, first: ir.Value, second: ir.Value) -> int | None:
    """Return where each head is cut in two, if `first` and `second` are its parts."""
    if not heads.shape or len(heads.shape) != 4 or not isinstance(size := heads.shape[-1], int):
        return None
    start, end = (_channels(part, heads, size) for part in (first, second))
    return len(start) if start and end and [*start, *end] == list(range(size)) else None


def _channels(part: ir.Value, heads: ir.Value, size: int) -> range | None:
    if not is_op(node := part.producer(), "Slice") or operand(node, 0) is not heads:
        return None
    start, end, axis = (scalar_of(input_at(node, index)) for index in (1, 2, 3))
    is_dense = input_at(node, 4) is None or scalar_of(input_at(node, 4)) == 1
    if start is None or end is None or axis not in _LAST_AXIS or not is_dense:
        return None
    return range(size)[int(start) : int(end)]
