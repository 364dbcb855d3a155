"""Protobufs whose weights live elsewhere, which keeps ONNX's tools quick and under 2 GB."""

from collections.abc import Callable, Iterator

import onnx
import onnx_ir as ir

from onnxq.passes.core.dynamic_blocks import shape_functions
from onnxq.passes.core.graph import name_of, opset_of, subgraphs_of, values_in
from onnxq.passes.core.map_types import holds_map, to_proto
from onnxq.passes.core.schemas import is_runtime_op, result_types

# Shape inference reads smaller tensors, such as the target of a Reshape.
INLINE_BYTES = 1024

Locate = Callable[[ir.TensorProtocol], tuple[str, int]]


def weights_of(model: ir.Model) -> list[tuple[ir.Value, ir.TensorProtocol]]:
    """Return the initializers that are large enough to be stored outside the protobuf."""
    return [
        (value, tensor)
        for graph in model.graphs()
        for value in graph.initializers.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and tensor.nbytes > INLINE_BYTES
    ]


def stored_bytes(model: ir.Model) -> int:
    """Return the size of the model's weights."""
    return sum(tensor.nbytes for _, tensor in weights_of(model))


def with_external_weights(model: ir.Model, locate: Locate) -> onnx.ModelProto:
    """Serialize `model` with each weight replaced by the file and offset that `locate` gives."""
    weights = weights_of(model)
    try:
        for value, tensor in weights:
            location, offset = locate(tensor)
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=name_of(value)
            )
        return to_proto(model)
    finally:
        for value, tensor in weights:
            value.const_value = tensor


def skeleton(model: ir.Model) -> onnx.ModelProto:
    """Serialize `model` without its weights. ONNX's checker skips locations that start with #."""
    return with_external_weights(model, lambda _: ("#weights", 0))


def flaw_of(model: ir.Model) -> str | None:
    """Return what ONNX's checker objects to, if anything."""
    try:
        onnx.checker.check_model(skeleton(model), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())[:600]
    return None


def infer_types(model: ir.Model) -> None:
    """Fill in the types and shapes that can be inferred. Declared inputs and outputs stay."""
    _infer_with_onnx(model)
    while _type_by_schemas(model):
        _infer_with_onnx(model)


def _type_by_schemas(model: ir.Model) -> bool:
    """ONNX stops at the runtime's own operators. Tell whether any of those got a type."""
    is_past = False
    for node in model.graph.all_nodes():
        untyped = [value for value in node.outputs if value.name and value.type is None]
        if untyped and (is_past or is_runtime_op(node)):
            found = result_types(node, opset_of(model))
            for value in filter(found.__contains__, untyped):
                value.type, is_past = ir.TensorType(found[value]), True
    return is_past


def _infer_with_onnx(model: ir.Model) -> None:
    proto = skeleton(model)
    proto.functions.extend(shape_functions(model))
    # An output's declared sizes may be wrong, and must not spread to the tensors made from it.
    computed = {name for node in proto.graph.node for name in node.output}
    for output in proto.graph.output:
        for size in output.type.tensor_type.shape.dim if output.name in computed else ():
            size.Clear()
    # ONNX follows sizes by their tensor's name, which the branches of an If may both use.
    names = [value.name for node in model.graph.all_nodes() for value in node.outputs if value.name]
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=len({*names}) == len(names))
    except onnx.shape_inference.InferenceError:
        # Following sizes through arithmetic fails on some sound graphs, such as merged decoders.
        inferred = onnx.shape_inference.infer_shapes(proto)
    declared = {*model.graph.inputs, *model.graph.outputs}
    shapes: dict[bytes, ir.Shape | None] = {}
    for value, kind in _paired(model.graph, inferred.graph):
        if value.type is not None and value in declared:
            continue
        if kind is not None and not holds_map(kind):
            if (key := kind.SerializeToString()) not in shapes:
                shapes[key] = ir.serde.deserialize_type_proto_for_shape(kind)
            value.type = ir.serde.deserialize_type_proto_for_type(kind) or value.type
            value.shape = value.shape if shapes[key] is None else shapes[key]
        elif (tensor := value.const_value) is not None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())


def _paired(
    graph: ir.Graph, proto: onnx.GraphProto
) -> Iterator[tuple[ir.Value, onnx.TypeProto | None]]:
    """Yield each value with its type in `proto`, which is quicker than reading all of that."""
    kinds = {info.name: info.type for info in (*proto.value_info, *proto.input, *proto.output)}
    yield from ((value, kinds.get(name_of(value))) for value in values_in(graph))
    for node, twin in zip(graph, proto.node, strict=True):
        if subgraphs := list(subgraphs_of(node)):
            twins = [g for a in twin.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]
            for pair in zip(subgraphs, twins, strict=True):
                yield from _paired(*pair)
