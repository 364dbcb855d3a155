"""Residual networks of any size, with random weights, and random data for them."""

import math
import pickle
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NODES_PER_BLOCK = 4


def write_model(path: Path, blocks: int, width: int) -> int:
    """Write `blocks` of `x + Relu(x @ weight + bias)`, and return the size in bytes.

    The weights go to a file beside the model one at a time, so it may be of any size.
    """
    random = np.random.default_rng(0)
    # Small branches keep the signal in range at any depth.
    spread = np.float32(1 / (blocks * math.sqrt(width)))
    nodes, tensors = [], []
    data = path.with_suffix(".data")
    with data.open("wb") as file:
        for i in range(blocks):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
            weight.data_location = TensorProto.EXTERNAL
            offset = file.tell()
            values = spread * random.standard_normal((width, width), np.float32)
            length = file.write(values.tobytes())
            for key, value in {"location": data.name, "offset": offset, "length": length}.items():
                weight.external_data.add(key=key, value=str(value))
            bias = spread * random.standard_normal(width, np.float32)
            tensors += [weight, numpy_helper.from_array(bias, f"b{i}")]
            nodes += [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
                helper.make_node("Add", [f"product{i}", f"b{i}"], [f"biased{i}"]),
                helper.make_node("Relu", [f"biased{i}"], [f"branch{i}"]),
                helper.make_node("Add", [f"x{i}", f"branch{i}"], [f"x{i + 1}"]),
            ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", "tokens", width])
        for i in (0, blocks)
    )
    graph = helper.make_graph(nodes, path.stem, [first], [last], tensors)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path.stat().st_size + data.stat().st_size


def write_data(path: Path, samples: int, tokens: int, width: int) -> int:
    """Write a pickle of inputs for such a model, and return its size in bytes."""
    inputs = np.random.default_rng(1).standard_normal((samples, tokens, width), np.float32)
    return path.write_bytes(pickle.dumps({"x0": inputs}))
