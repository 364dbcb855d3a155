"""Store as a float each integer that a float32 tensor is raised to."""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_constant, is_float32


class CastExponents(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Pow"):
            base, exponent = node.inputs
            if is_float32(base) and is_constant(exponent) and not is_float32(exponent):
                cast = editor.derived(node, [exponent], np.asarray, dtype=ir.DataType.FLOAT)
                editor.set_input(node, 1, cast)
