"""Let an Attention append to its key/value cache itself, in place of two Concat nodes.

Does nothing where another node reads the joined cache, or to an Attention with `is_causal`, whose
mask would move with the past.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, maker_of, operand, rank_of

_KEY, _VALUE, _PAST_KEY, _PAST_VALUE = 1, 2, 4, 5
_SEQUENCE_AXIS = (2, -2)


class FuseKvCache(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(_can_take_past, editor.nodes("Attention")):
            _fuse(editor, node)


def _can_take_past(node: ir.Node) -> bool:
    return (
        not any(input_at(node, index) for index in range(_PAST_KEY, len(node.inputs)))
        and len(node.outputs) == 1
        and not node.attributes.get_int("is_causal", 0)
        and all(_is_appended(operand(node, index), node) for index in (_KEY, _VALUE))
    )


def _is_appended(value: ir.Value, reader: ir.Node) -> bool:
    return (
        is_op(join := value.producer(), "Concat")
        and len(join.inputs) == 2
        and rank_of(value) == 4
        and join.attributes.get_int("axis") in _SEQUENCE_AXIS
        and join.graph is reader.graph
        and len(value.uses()) == 1
    )


def _fuse(editor: Editor, node: ir.Node) -> None:
    node.resize_outputs(3)
    for index, past_index in ((_KEY, _PAST_KEY), (_VALUE, _PAST_VALUE)):
        joined = operand(node, index)
        past, new = maker_of(joined).inputs
        editor.set_input(node, index, new)
        editor.set_input(node, past_index, past)
        editor.replace(joined, node.outputs[index])
