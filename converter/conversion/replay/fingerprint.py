"""Telling whether a plan was made for a model."""

import hashlib
import json
from collections.abc import Iterator

import onnx_ir as ir

from onnxq.passes.core.graph import name_of, read

_DIGITS = 32
_T = ir.AttributeType
_PLAIN_ATTRIBUTES = (_T.FLOAT, _T.FLOATS, _T.INT, _T.INTS, _T.STRING, _T.STRINGS)


def fingerprint_of(model: ir.Model) -> str:
    """Hash the nodes and the weights, but not the metadata or where the weights are stored.

    Saved plans hold the result, so what goes into it must never change.
    """
    digest = hashlib.sha256()
    for part in _parts(model):
        digest.update(part)
    return digest.hexdigest()[:_DIGITS]


def _parts(model: ir.Model) -> Iterator[bytes]:
    functions = (ir.traversal.RecursiveGraphIterator(f) for f in model.functions.values())
    for node in (node for nodes in (model.graph.all_nodes(), *functions) for node in nodes):
        attributes = [a for _, a in sorted(node.attributes.items()) if not a.is_ref()]
        plain = {a.name: a.value for a in attributes if a.type in _PLAIN_ATTRIBUTES}
        ends = [
            [value and name_of(value) for value in side] for side in (node.inputs, node.outputs)
        ]
        yield json.dumps([node.op_type, name_of(node), ends, plain], default=repr).encode()
        yield from (_bytes_of(a.as_tensor()) for a in attributes if a.type == _T.TENSOR)
    for graph in model.graphs():
        stored = (value.const_value for _, value in sorted(graph.initializers.items()))
        yield from (_bytes_of(tensor) for tensor in stored if tensor is not None)


def _bytes_of(tensor: ir.TensorProtocol) -> bytes:
    content = read(tensor)
    return repr(content.tolist()).encode() if content.dtype.kind in "OS" else content.tobytes()
