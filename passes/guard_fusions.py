"""Keep ONNX Runtime from three rewrites that break a correct model.

- It drops a Relu before a float8 QuantizeLinear, as if the type were unsigned. LeakyRelu with
  alpha 0 computes the same and stays.
- It rounds the bias of a Conv or Gemm before a float8 QuantizeLinear to int32, at a scale where it
  overflows. A Sum with one input parts the two nodes.
- It fuses a widening Cast into the spelled-out norm that follows, and mistypes the result. Such a
  Sum parts these too.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import MOVING_OPS, input_at, is_float32, is_op, operand


class GuardFusions(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes():
            if is_op(node, "QuantizeLinear") and _is_float(node.outputs[0]):
                _protect_maker(editor, operand(node, 0))
            elif _widens_into_norm(node):
                editor.append_to(node.outputs[0], "Sum", suffix="cast")


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _protect_maker(editor: Editor, value: ir.Value) -> None:
    # The runtime first moves a QuantizeLinear up through the nodes that only pick values.
    node = value.producer()
    while node is not None and is_op(node, "Cast", "Clip", "MaxPool", *MOVING_OPS):
        node = operand(node, 0).producer()
    if node is None:
        return
    if is_op(node, "Conv", "ConvTranspose", "Gemm") and input_at(node, 2) is not None:
        editor.append_to(node.outputs[0], "Sum", suffix="biased")
    elif is_op(node, "Relu") and _is_float(node.outputs[0]):
        node.op_type = "LeakyRelu"
        node.attributes["alpha"] = ir.AttrFloat32("alpha", 0.0)
        editor.modified = True


def _widens_into_norm(node: ir.Node) -> bool:
    return (
        is_op(node, "Cast")
        and operand(node, 0).dtype == ir.DataType.FLOAT16
        and is_float32(result := node.outputs[0])
        and any(is_op(reader, "ReduceMean", "Pow", "Sub") for reader in result.consumers())
    )
