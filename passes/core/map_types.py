"""Models with a map among their inputs or outputs, such as those that end in a ZipMap.

onnx-ir has no map types. Such a value has no type in memory, and keeps its own in its metadata.
"""

import onnx
import onnx_ir as ir

_KEY = "onnxq.type"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Read `proto`, which loses its map types."""
    graph = proto.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        if holds_map(value.type):
            value.metadata_props.add(key=_KEY, value=value.type.SerializeToString().hex())
            value.ClearField("type")
    return ir.from_proto(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    graph = proto.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        for entry in [entry for entry in value.metadata_props if entry.key == _KEY]:
            value.type.ParseFromString(bytes.fromhex(entry.value))
            value.metadata_props.remove(entry)
    return proto


def map_type_of(value: ir.Value) -> onnx.TypeProto | None:
    """Return the type of a value that is, or holds, a map."""
    stored = value.metadata_props.get(_KEY)
    return None if stored is None else onnx.TypeProto.FromString(bytes.fromhex(stored))


def holds_map(kind: onnx.TypeProto) -> bool:
    is_sequence = kind.HasField("sequence_type")
    return holds_map(kind.sequence_type.elem_type) if is_sequence else kind.HasField("map_type")
