"""What a model stores: its bytes by type, and the numbers among them that are parameters."""

import re
from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from onnxq.analysis.kernels import is_fixed, stored_behind
from onnxq.passes.condition.center_channels import OFFSETS_SUFFIX
from onnxq.passes.condition.smooth_channels import FACTORS_SUFFIX
from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    name_of,
    operand,
    subgraphs_of,
)
from onnxq.passes.core.record_key import RECORD_KEY

_T = ir.DataType
_TYPE_NAMES = {_T.FLOAT: "float32", _T.DOUBLE: "float64"}
# The inputs that may hold parameters, where an operator's others are scales, bounds or settings.
_PARAMETER_SLOTS = {
    **dict.fromkeys(("Clip", "DequantizeLinear", "Dropout", "Pad", "QuantizeLinear"), (0,)),
    **dict.fromkeys(("Resize", "Upsample"), (0,)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (0, 1)),
    **dict.fromkeys(("QLinearAdd", "QLinearMatMul", "QLinearMul"), (0, 3)),
    "DynamicQuantizeMatMul": (0, 1, 4),
    "MatMulIntegerToFloat": (0, 1, 6),
    "MatMulNBits": (1, 5),
    "QGemm": (0, 3, 6),
    "QLinearConv": (0, 3, 8),
}
_INT32_BIAS_READERS = ("DequantizeLinear", "QGemm", "QLinearConv")
_CONDITIONING = re.compile(rf"({FACTORS_SUFFIX}|{OFFSETS_SUFFIX})(_\d+)*$")


def type_name(dtype: ir.DataType) -> str:
    return _TYPE_NAMES.get(dtype, dtype.name.lower())


def size_by_type(model: ir.Model) -> dict[str, int]:
    """Return the bytes of every tensor in the file, without reading any."""
    sizes: Counter[str] = Counter()
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for tensor in _tensors(graph):
            sizes[type_name(tensor.dtype)] += tensor.nbytes
    return dict(sizes.most_common())


def count_parameters(model: ir.Model) -> int:
    """Count the stored real numbers, however narrow, but not the scales that dequantize them."""
    stored = [value for graph in model.graphs() for value in graph.initializers.values()]
    if RECORD_KEY in model.metadata_props:
        stored = [value for value in stored if not _CONDITIONING.search(name_of(value))]
    stored = [x for x in stored if not any(_dequantizes_another(x, n) for n in x.consumers())]
    return sum(max((_count(*use) for use in value.uses()), default=0) for value in stored)


def _tensors(graph: ir.Graph) -> Iterator[ir.TensorProtocol]:
    for value in graph.initializers.values():
        yield from [] if value.const_value is None else [value.const_value]
    for node in graph:
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                yield attribute.as_tensor()
        for inner in subgraphs_of(node):
            yield from _tensors(inner)


def _count(reader: ir.Node, index: int) -> int:
    """Return how many parameters a constant holds for this reader."""
    tensor = operand(reader, index).const_value
    slots = _PARAMETER_SLOTS.get(reader.op_type, (index,))
    # A scalar is a constant of a formula, such as an epsilon.
    if tensor is None or not tensor.shape.rank() or index not in slots:
        return 0
    if _makes_scale(reader):
        return 0
    if reader.op_type == "MatMulNBits" and index == 1:
        return reader.attributes.get_int("K", 0) * reader.attributes.get_int("N", 0)
    is_bias = tensor.dtype == _T.INT32 and reader.op_type in _INT32_BIAS_READERS
    is_narrow = tensor.dtype.is_integer() and tensor.dtype.bitwidth <= 16
    return tensor.size if tensor.dtype.is_floating_point() or is_narrow or is_bias else 0


def _makes_scale(node: ir.Node) -> bool:
    """Tell whether `node` handles the scales of a dynamic product, or of an int8 table."""
    if is_op(node, "Mul"):
        makers = [value.producer() for value in inputs_of(node)]
        return any(is_op(n, "DynamicQuantizeLinear") for n in makers)
    if not is_op(node, "Gather") or operand(node, 0).dtype == _T.INT8:
        return False
    products = [reader for reader in node.successors() if is_op(reader, "Mul")]
    return any(_is_int8_rows(value) for product in products for value in inputs_of(product))


def _dequantizes_another(constant: ir.Value, reader: ir.Node) -> bool:
    """Tell whether `constant` is among the scales and zero points of a narrow weight."""
    if reader.op_type == "MatMulNBits":
        return constant in reader.inputs[2:4]
    end = reader.outputs[0]
    while follower := next((x for x in end.consumers() if is_fixed(x.outputs[0])), None):
        if is_op(follower, "Gather") and end is not follower.inputs[0]:
            return False  # Packed points, which are looked up to unpack them.
        end = follower.outputs[0]
    if is_fixed(end) and any(_takes_as_scale(*use) for use in end.uses()):
        return True
    weight = stored_behind(end)
    return bool(weight and weight is not constant and weight.dtype and weight.dtype.bitwidth <= 8)


def _takes_as_scale(reader: ir.Node, index: int) -> bool:
    return _makes_scale(reader) or index not in _PARAMETER_SLOTS.get(reader.op_type, (index,))


def _is_int8_rows(value: ir.Value) -> bool:
    cast = value.producer()
    lookup = operand(cast, 0).producer() if is_op(cast, "Cast") else None
    if not is_op(lookup, "Gather"):
        return False
    return is_constant(table := operand(lookup, 0)) and table.dtype == _T.INT8
