"""State the kernel shape of each Conv and the bias of each layer norm, which ONNX lets one omit.

One of onnxruntime-web's WebGPU builds fails without them. Does nothing where the weight's shape is
unknown.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_constant, operand


class StateKernels(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("LayerNormalization"):
            if input_at(node, 2) is None and is_constant(gain := operand(node, 1)):
                editor.set_input(node, 2, editor.derived(node, [gain], np.zeros_like))
        for node in editor.nodes("Conv", "ConvTranspose"):
            shape = operand(node, 1).shape
            if "kernel_shape" not in node.attributes and shape and shape.is_static():
                node.attributes.add(ir.AttrInt64s("kernel_shape", shape.numpy()[2:]))
                editor.modified = True
