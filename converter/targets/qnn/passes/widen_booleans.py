"""Let the named operators work on int32 where they would on booleans, with a Cast on each side."""

from collections.abc import Collection

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import has_type, is_op

_BOOL, _WIDE = ir.DataType.BOOL, ir.DataType.INT32


class WidenBooleans(Pass):
    def __init__(self, ops: Collection[str]) -> None:
        self._ops = ops

    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not is_op(node, *self._ops) or not has_type(node.inputs[0], _BOOL):
                continue
            for slot, value in enumerate(node.inputs):
                if value and has_type(value, _BOOL):
                    wide = editor.before(
                        node, "Cast", [value], f"{value.name}/wide", _WIDE, to=_WIDE
                    )
                    editor.set_input(node, slot, wide)
            for result in () if is_op(node, "Equal") else node.outputs:
                editor.append_to(result, "Cast", suffix="wide", to=_BOOL)
                retype(result, _WIDE)
