"""Operators that onnx2pytorch runs. Each node goes to it as a model of its own."""

from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx2pytorch import ConvertModel

from onnxq.passes.core.graph import array_of, is_constant

Tensor = Any
"""A torch tensor, or a list of them for a sequence."""
Kernel = Callable[..., list[Tensor]]
"""Takes a node's inputs, with None for an omitted one, and returns its outputs."""

# The inputs that the library builds into its module, and that therefore do not train.
_BUILT_IN = {"GRU": (1, 2, 3), "LSTM": (1, 2, 3, 7), "RNN": (1, 2, 3)}

# It refuses activations that are named, even the usual ones.
_USUAL_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def library_kernel(node: ir.Node, opset: int, device: torch.device) -> Kernel:
    names = [f"input_{index}" if value else "" for index, value in enumerate(node.inputs)]
    while names and not names[-1]:
        names.pop()
    stored = {
        index: onnx.numpy_helper.from_array(array_of(value), names[index])
        for index, value in enumerate(node.inputs)
        if value and is_constant(value) and index in _BUILT_IN.get(node.op_type, ())
    }
    fed = [index for index, name in enumerate(names) if name and index not in stored]
    results = [f"output_{index}" for index in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, names, results)
    attributes = dict(node.attributes)
    usual = _USUAL_ACTIVATIONS.get(node.op_type)
    if usual and list(node.attributes.get_strings("activations", ())) in (usual, usual * 2):
        del attributes["activations"]
    proto.attribute.extend(map(ir.serde.serialize_attribute, attributes.values()))
    graph = onnx.helper.make_graph(
        [proto],
        "node",
        [onnx.ValueInfoProto(name=names[index]) for index in fed],
        [onnx.ValueInfoProto(name=name) for name in results],
        list(stored.values()),
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    module = ConvertModel(model, experimental=True, enable_pruning=False)
    module.requires_grad_(False).to(device)

    def run(*operands: Tensor) -> list[Tensor]:
        outputs = module.forward(*(operands[index] for index in fed))
        return [outputs] if len(results) == 1 else list(outputs)

    return run
