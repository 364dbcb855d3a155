"""What a node computes with, in a graph whose every operator runs on integers."""

import onnx_ir as ir

from onnxq.passes.core.graph import is_constant, is_float32, is_op, name_of
from onnxq.passes.core.layers import is_layer
from onnxq.passes.core.plan import Plan

BIASED_OPS = ("Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization")
"""Their third input is added to a sum of products of the first two."""
# Their other inputs are bounds, scales and the like, which no kernel takes as integers.
_WITH_SETTINGS = ("Clip", "Pad", "Resize")
# Their kernels take 16 bits on the left alone.
_WEIGHING_OPS = ("MatMul", "PRelu", *BIASED_OPS)
_RIGHT_OPERAND_FORMAT = "uint8"


def quantized_operands(node: ir.Node) -> dict[int, ir.Value]:
    """Return by slot the float inputs, but for settings, biases and a layer's weight."""
    count = 1 if is_op(node, *_WITH_SETTINGS) else 2 if is_op(node, *BIASED_OPS) else None
    if is_layer(node) and is_constant(node.inputs[1]):
        count = 1
    return {slot: x for slot, x in enumerate(node.inputs[:count]) if x and is_float32(x)}


def read_format(plan: Plan, node: ir.Node, slot: int) -> str | None:
    """Return the format in which the node needs an operand, or None if it takes any."""
    own = plan.node_formats.get(name_of(node))
    return _RIGHT_OPERAND_FORMAT if own and slot and is_op(node, *_WEIGHING_OPS) else own
