"""Write a DequantizeLinear that the older WebGPU backend misreads as ONNX Runtime's own operator.

That has no WebGPU kernel, so it stays on the CPU, and WASM fuses it as it does the standard one.
It has no blocks, so a DequantizeLinear in blocks stays as it is.
"""

import math

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, operand, static_shape, stored_input

_VECTOR = 4


class DequantizeOnCpu(Pass):
    def edit(self, editor: Editor) -> None:
        for node in filter(is_misread, editor.nodes()):
            if not node.attributes.get_int("block_size", 0):
                node.domain, editor.modified = "com.microsoft", True
                editor.model.opset_imports[node.domain] = 1
                for name in node.attributes.keys() - {"axis"}:
                    del node.attributes[name]


def is_misread(node: ir.Node) -> bool:
    """With one scale, the kernel reads the wrong bytes. And it subtracts uint8 with no sign."""
    if not is_op(node, "DequantizeLinear"):
        return False
    source, sizes = operand(node, 0), static_shape(node.inputs[0])
    if source.dtype not in (ir.DataType.INT8, ir.DataType.UINT8):
        return False
    # It reads four values at once only where they divide the tensor, and the first four rightly.
    is_vectorized = sizes is None or (
        math.prod(sizes) % _VECTOR == 0 and math.prod(sizes) > _VECTOR
    )
    if is_vectorized and static_shape(node.inputs[1]) in ((), (1,)):
        return True
    if source.dtype == ir.DataType.INT8 or input_at(node, 2) is None:
        return False
    return (zero := stored_input(node, 2)) is None or bool(zero.any())
