"""Make every constant a plain initializer: Constant nodes, and weights listed as inputs.

A Constant that is a graph's output stays a node. An initializer that is also an input stops being
one, so callers can no longer override it.
"""

import onnx_ir as ir

from onnxq.passes.core.defaults import FIRST_FREE_IR_VERSION
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_constant, name_of


class StoreConstants(Pass):
    def edit(self, editor: Editor) -> None:
        model = editor.model
        for graph in model.graphs():
            for value in [value for value in graph.inputs if is_constant(value)]:
                graph.inputs.remove(value)
                editor.modified = True
        model.ir_version = max(model.ir_version, FIRST_FREE_IR_VERSION)
        for node in editor.nodes("Constant"):
            if not (result := node.outputs[0]).is_graph_output():
                tensor = ir.convenience.get_const_tensor(result)
                assert tensor is not None
                stored = editor.constant(node, name_of(result), tensor)
                result.type, result.shape = stored.type, stored.shape
                editor.replace(result, stored)
        editor.sweep()
