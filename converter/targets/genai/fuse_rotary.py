"""Let GroupQueryAttention rotate its own queries and keys, in place of two RotaryEmbedding nodes.

It gets the cosines and sines that the graph computes for the new tokens, so the file holds no
table. In a first prompt it gives every row the angles of the first. So a token's position becomes
its column there, and later counts the padding on its left too: only differences matter. A
token that is masked in the middle of a first prompt so keeps a position. Does nothing if anything
else reads the positions, or to sizes that the operator does not rotate.
"""

from functools import cache

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    input_at,
    is_contrib_op,
    is_op,
    maker_at,
    maker_of,
    operand,
    rank_of,
    reachable,
)
from onnxq.targets.genai.cache import MASK, OPERATOR, input_named
from onnxq.targets.genai.steps import StepWriter

_COS = 7
_ROTATED_STEP = 16


class FuseRotary(Pass):
    def edit(self, editor: Editor) -> None:
        layers = [x for x in editor.model.graph if is_contrib_op(x, OPERATOR) and _can_rotate(x)]
        positions = input_named(editor.model, "position_ids")
        if not (layers and positions and input_named(editor.model, MASK)):
            return
        if not _only_rotates(positions):
            return
        readers, step = [*positions.uses()], StepWriter(editor)
        shifted = _shifted(step, positions)
        for node, index in readers:
            editor.set_input(node, index, shifted)
        count = step.op("Range", 0, step.op("Size", positions), 1)
        rows = step.op("Reshape", count, step.op("Shape", positions))
        pads = step.op("Concat", [0, 0], step.total, [0], axis=0)

        @cache
        def table(angles: ir.Value) -> ir.Value:
            """The operator wants no fewer rows than there are tokens, and reads only `rows`."""
            first, wish = next(x for x in layers if angles in _angles(x)), f"{angles.name}/table"
            flat = editor.before(first, "Flatten", [angles], wish, angles.dtype, axis=2)
            return editor.before(first, "Pad", [flat, pads], wish, angles.dtype)

        for node in layers:
            query, key = (maker_of(operand(node, index)) for index in (0, 1))
            angles = _angles(node)
            tables = angles if len(angles) == 3 else [*map(table, angles), rows]
            unrotated = operand(query, 0), operand(key, 0)
            for index, value in (*enumerate(unrotated), *enumerate(tables, _COS)):
                editor.set_input(node, index, value)
            node.attributes.add(ir.AttrInt64("do_rotary", 1))
            node.attributes.add(ir.AttrInt64("rotary_interleaved", _settings(query)[0]))


def _angles(layer: ir.Node) -> list[ir.Value]:
    """Return the cosines and sines, with the positions if they are tables."""
    rotary = maker_at(layer, 0, "RotaryEmbedding")
    return [value for value in rotary.inputs[1:] if value] if rotary else []


def _settings(rotary: ir.Node) -> list[int]:
    return [rotary.attributes.get_int(x, 0) for x in ("interleaved", "rotary_embedding_dim")]


def _can_rotate(layer: ir.Node) -> bool:
    if input_at(layer, _COS) or not input_at(layer, 1) or not (past := input_at(layer, 3)):
        return False
    query, key = (maker_at(layer, index, "RotaryEmbedding") for index in (0, 1))
    if not (query and key and past.shape and isinstance(size := past.shape[-1], int)):
        return False
    rotated, table = _settings(query)[1] or size, operand(query, 1).shape
    return (
        (query.inputs[1:], _settings(query)) == (key.inputs[1:], _settings(key))
        and not (size % _ROTATED_STEP or rotated % _ROTATED_STEP)
        and rank_of(operand(query, 0)) != 4
        and (table is None or not isinstance(table[-1], int) or 2 * table[-1] == rotated)
    )


def _only_rotates(positions: ir.Value) -> bool:
    def made_from(value: ir.Value) -> list[ir.Value]:
        nodes = (x for x in value.consumers() if not is_op(x, "RotaryEmbedding", "Shape"))
        return [result for node in nodes for result in node.outputs]

    return not any(value.is_graph_output() for value in reachable([positions], made_from))


def _shifted(step: StepWriter, positions: ir.Value) -> ir.Value:
    padding = step.op("ArgMax", step.mask, axis=1)
    columns = step.op("Range", 0, step.op("Squeeze", step.new), 1)
    is_first = step.op("Equal", step.new, step.total)
    shifted = step.op("Where", is_first, columns, step.op("Add", positions, padding))
    shifted.shape = positions.shape
    return shifted
