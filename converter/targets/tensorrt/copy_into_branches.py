"""Give each subgraph its own copy of the quantized weights that it reads from an outer graph.

TensorRT passes no quantized tensor into a branch or a loop, and fuses a DequantizeLinear only with
a layer beside it. So a weight that two branches share is stored twice.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, is_constant


class CopyIntoBranches(Pass):
    def edit(self, editor: Editor) -> None:
        copies: dict[tuple[ir.Value, object], ir.Value] = {}
        for node in editor.nodes("DequantizeLinear"):
            for index, value in enumerate(inputs_of(node)):
                if value.graph is not node.graph and is_constant(value):
                    if (value, node.graph) not in copies:
                        copies[value, node.graph] = editor.derived(node, [value], np.asarray)
                    editor.set_input(node, index, copies[value, node.graph])
