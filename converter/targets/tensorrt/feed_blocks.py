"""Give TensorRT's dynamic quantizer its input as it wants it.

It reads float16 as it is, so a Cast to float32 goes. It must know the size of the last axis when
the engine is built, so a Reshape states that where the graph does not show it.
"""

import onnx_ir as ir

from onnxq.passes.core.dynamic_blocks import quantizes_blocks
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import has_type, maker_at, maker_of, operand, source_past, static_shape

_PASSED = ("Cast", "DequantizeLinear", "Sum")


class FeedBlocks(Pass):
    def edit(self, editor: Editor) -> None:
        for product in editor.nodes("MatMul", "Gemm"):
            if not quantizes_blocks(node := source_past(operand(product, 0), *_PASSED).producer()):
                continue
            if (cast := maker_at(node, 0, "Cast")) and has_type(
                cast.inputs[0], ir.DataType.FLOAT16
            ):
                editor.set_input(node, 0, operand(cast, 0))
            value = operand(node, 0)
            if value.shape is None or not isinstance(value.shape[-1], int):
                kept = [0] * (len(value.shape or "NK") - 1)
                sizes = editor.integers(node, f"{value.name}/sizes", [*kept, _width(product)])
                sized = editor.before(
                    node, "Reshape", [value, sizes], f"{value.name}/sized", value.dtype
                )
                sized.shape = ir.Shape([*[None] * len(kept), _width(product)])
                editor.set_input(node, 0, sized)


def _width(product: ir.Node) -> int:
    dequantizer = maker_of(source_past(operand(product, 1), "Cast", "Sum"))
    return (static_shape(operand(dequantizer, 0)) or ())[dequantizer.attributes["axis"].as_int()]
