"""Write a MatMul and the Add of its bias as a Gemm, so that the sum is quantized once.

Reshapes around it join and part the leading axes. Does nothing where a shape is not static.
"""

import math
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, static_shape
from onnxq.passes.core.layers import Layer, layers_of


class MatMulToGemm(Pass):
    def edit(self, editor: Editor) -> None:
        for layer in layers_of(editor.model).values():
            if is_op(layer.node, "MatMul") and (slot := layer.bias_slot):
                _merge(editor, layer, slot[0])


def _merge(editor: Editor, layer: Layer, add: ir.Node) -> None:
    [source], bias, node = layer.inputs, layer.bias, layer.node
    before, after = static_shape(source), static_shape(add.outputs[0])
    if before is None or after is None or bias is None:
        return

    sizes = partial(editor.integers, node, f"{layer.name}/shape")
    if len(before) != 2:
        rows = sizes([math.prod(before[:-1]), before[-1]])
        source = editor.before(node, "Reshape", [source, rows], f"{source.name}/rows")
    vector = editor.derived(node, [bias], np.ravel, shape=after[-1:])
    editor.change(node, "Gemm", [source, layer.weight, vector])
    layer.output.name = editor.fresh_name(f"{add.outputs[0].name}/rows")
    layer.output.shape = ir.Shape([math.prod(before[:-1]), after[-1]])
    if len(before) == len(after) == 2:
        editor.replace(add.outputs[0], layer.output)
    else:
        editor.change(add, "Reshape", [layer.output, sizes(after)])
