"""Write integer products that share an input as MatMulIntegerToFloat, as WASM itself would.

On WebGPU each then waits for its own scales from the GPU, which keeps the older backend from
overwriting the result of the one before. Does nothing to a product whose input is its own.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import follower_of, inputs_of, is_constant, name_of, operand, rank_of


class FuseSharedProducts(Pass):
    def edit(self, editor: Editor) -> None:
        products = editor.nodes("MatMulInteger")
        for node in [node for node in products if len(operand(node, 0).uses()) > 1]:
            end = follower_of(follower_of(node, "Cast"), "Mul")
            if end is None or len(node.inputs) != 3:
                continue
            (points, weight, zero_point), scales = inputs_of(node), operand(end, 1)
            one = editor.constant(node, f"{node.name}/one", np.ones((), np.float32))
            inputs: list[ir.Value | None] = [points, weight, one, scales, zero_point]
            add = follower_of(end, "Add")
            bias = operand(add, 1) if add else None
            if add and is_constant(bias) and rank_of(bias) == 1 and bias.shape == scales.shape:
                end, inputs = add, [*inputs, None, bias]
            editor.change(end, "MatMulIntegerToFloat", inputs)
            end.domain, end.name = "com.microsoft", name_of(node)
            node.name = editor.fresh_name(f"{node.name}/replaced")
            editor.model.opset_imports[end.domain] = 1
