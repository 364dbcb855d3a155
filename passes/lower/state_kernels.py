"""State the kernel shape of each Conv, which ONNX lets a runtime take from the weight.

Without it, one of onnxruntime-web's WebGPU builds fills in no default dilations, strides or pads,
and fails. Does nothing where the weight's shape is unknown.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op, operand


class StateKernels(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if not is_op(node, "Conv", "ConvTranspose") or "kernel_shape" in node.attributes:
                continue
            if (shape := operand(node, 1).shape) and shape.is_static():
                node.attributes.add(ir.AttrInt64s("kernel_shape", shape.numpy()[2:]))
                editor.modified = True
