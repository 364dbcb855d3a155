"""Give the named constants other contents of the same type and shape."""

from collections.abc import Mapping

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import Array, values_by_name


class SetConstants(Pass):
    def __init__(self, contents: Mapping[str, Array]) -> None:
        self._contents = contents

    def edit(self, editor: Editor) -> None:
        values = values_by_name(editor.model)
        for name, content in self._contents.items():
            values[name].const_value = ir.Tensor(content, name=name)
            editor.modified = True
