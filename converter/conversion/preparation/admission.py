"""Models that load, but that must not be converted."""

import onnx_ir as ir

from onnxq.conversion.preparation.opsets import OLDEST_OPSET
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import is_op, operand, opset_of
from onnxq.passes.core.layers import INTEGER_LAYER_OPS, is_layer
from onnxq.passes.core.metadata import read_record

_REMEDY = "Rounding twice adds up the errors: convert the float original instead."


def admit(model: ir.Model, label: str) -> None:
    """Refuse a model that is too old to run, or that is quantized already."""
    if 0 < opset_of(model) < OLDEST_OPSET:
        raise OnnxqError(
            f"{label} has opset {opset_of(model)}, and the oldest supported is {OLDEST_OPSET}. "
            "Raise it with onnx.version_converter, or export the model again."
        )
    if (record := read_record(model, label)) and record.precision not in FLOAT_TYPES:
        raise OnnxqError(f"{label} is already converted to {record.precision}. {_REMEDY}")
    nodes = list(model.graph.all_nodes())
    if quantized := next(filter(_is_quantized, nodes), None):
        raise OnnxqError(
            f"{label} is already quantized, as its {quantized.op_type} "
            f"{quantized.name or quantized.outputs[0].name!r} shows. {_REMEDY}"
        )


def _is_quantized(node: ir.Node) -> bool:
    if is_layer(node):
        return is_op(operand(node, 1).producer(), "DequantizeLinear")
    return node.op_type in INTEGER_LAYER_OPS
