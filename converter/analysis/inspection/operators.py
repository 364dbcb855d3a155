"""The shapes, and the small results, of a single node."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from onnxq.analysis.kernels import family_of, is_any_layer, layout_of, operands_of
from onnxq.passes.core.dynamic_blocks import OP_TYPE
from onnxq.passes.core.graph import Array, input_at, inputs_of, name_of

Sizes = tuple[int, ...]

_T = ir.DataType
_BYTES = (_T.INT8, _T.UINT8)
# Operators that ONNX has no inference for, whose first result is shaped as their first input.
# fmt: off
_SHAPE_KEEPING_OPS = frozenset({
    "BiasGelu", "DequantizeLinear", "FastGelu", "Gelu", "GroupNormalization",
    "MeanVarianceNormalization", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax",
    "QuantizeLinear", "QuickGelu", "SimplifiedLayerNormalization", "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization", OP_TYPE,
})
# fmt: on
_REFUSED = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def infer(node: ir.Node, opset: int, contents: Mapping[ir.Value, Array]) -> None:
    """Set the shapes of the node's results, as far as they follow from its inputs."""
    inputs = inputs_of(node)
    if not inputs or not node.outputs:
        return
    first, result = inputs[0], node.outputs[0]
    if node.op_type in _SHAPE_KEEPING_OPS:
        for alike in node.outputs[::3]:  # A skip norm's fourth result is its sum.
            alike.shape = first.shape
    elif node.op_type == "GroupQueryAttention" and input_at(node, 1):
        result.shape = first.shape
    elif node.op_type == "MatMulNBits":
        result.shape = first.shape and ir.Shape([*first.shape[:-1], node.attributes.get_int("N")])
    elif node.domain == "":
        _infer_standard(node, opset, contents)
    elif twin := _float_twin(node, opset):
        _infer_standard(twin, opset, {})
        result.shape = twin.outputs[0].shape
    if result.type is None and result.shape is not None:
        # Inference needs a type that the next node takes, though no size depends on it.
        narrow = [value.type for value in inputs if value.dtype in _BYTES]
        is_narrow = node.op_type.startswith(("QGemm", "QLinear", "QuantizeLinear"))
        result.type = narrow[0] if is_narrow and narrow else ir.TensorType(_T.FLOAT)


def evaluate(node: ir.Node, opset: int, feed: Mapping[ir.Value, Array]) -> dict[ir.Value, Array]:
    """Return the node's results, or none if ONNX's reference code cannot compute them."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    if node.domain or node.op_type.startswith("Random"):
        return {}
    try:
        evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": opset})
        with np.errstate(all="ignore"):
            results = evaluator.run(None, {name_of(value): feed[value] for value in feed})
        return dict(zip(node.outputs, map(np.asarray, results), strict=True))
    except Exception:  # Each operator fails in a way of its own.
        return {}


def _infer_standard(node: ir.Node, opset: int, contents: Mapping[ir.Value, Array]) -> None:
    if not onnx.defs.has(node.op_type, opset) or any(v.type is None for v in inputs_of(node)):
        return
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            ir.serde.serialize_node(node),
            {name_of(value): ir.serde.serialize_value(value).type for value in inputs_of(node)},
            {name_of(value): onnx.numpy_helper.from_array(x) for value, x in contents.items()},
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
    except _REFUSED:
        return
    for value in node.outputs:
        if kind := found.get(name_of(value)):
            value.type = value.type or ir.serde.deserialize_type_proto_for_type(kind)
            if (shape := ir.serde.deserialize_type_proto_for_shape(kind)) is not None:
                value.shape = shape


def _float_twin(node: ir.Node, opset: int) -> ir.Node | None:
    """Return a standard node whose result is shaped as that of a runtime's own kernel."""
    if is_any_layer(node):
        operands = operands_of(node)
    elif node.op_type.startswith("QLinear"):
        slots = layout[0] if (layout := layout_of(node)) else (0,)
        operands = [value for slot in slots if (value := input_at(node, slot))]
    else:
        return None
    op_type = "Gemm" if "Gemm" in node.op_type else family_of(node)
    if not onnx.defs.has(op_type, opset):
        return None
    known = onnx.defs.get_schema(op_type, opset).attributes
    attributes = {name: given for name, given in node.attributes.items() if name in known}
    floats = [ir.val(f"{i}", _T.FLOAT, value.shape) for i, value in enumerate(operands)]
    return ir.node(op_type, floats, attributes, outputs=[ir.val("result")])
