"""Let the operators that take no booleans work on int32 instead, with a Cast on each side."""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass, retype
from onnxq.passes.core.graph import has_type, is_op, words

WITHOUT_BOOLEANS = words("Equal Gather GatherElements GatherND Slice Split")
_BOOL, _WIDE = ir.DataType.BOOL, ir.DataType.INT32


class WidenBooleans(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes(*WITHOUT_BOOLEANS):
            if not has_type(node.inputs[0], _BOOL):
                continue
            for slot, value in enumerate(node.inputs):
                if value and has_type(value, _BOOL):
                    wide = editor.cast(node, value, f"{value.name}/wide", _WIDE)
                    editor.set_input(node, slot, wide)
            for result in () if is_op(node, "Equal") else node.outputs:
                editor.append_to(result, "Cast", suffix="wide", to=_BOOL)
                retype(result, _WIDE)
