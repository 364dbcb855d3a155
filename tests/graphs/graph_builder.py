"""Assembles a graph node by node, with the untidy habits of real exporters."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_SPELLINGS = ("t{}", "{}", "/block.{}/out:0", "é 层{}", "t{}/f16")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """Without the leading batch axis."""

    @property
    def rank(self):
        return len(self.shape) + 1


@dataclass
class Builder:
    rng: np.random.Generator
    opset: int
    dtype: type = np.float32
    depth: int = 0
    in_function: bool = False
    nodes: list = field(default_factory=list)
    initializers: list = field(default_factory=list)
    tensors: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)
    functions: list = field(default_factory=list)
    counter: itertools.count = field(default_factory=itertools.count)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def name(self):
        return self.pick(*_SPELLINGS).format(next(self.counter))

    def child(self):
        """Start a subgraph, which can read what exists so far."""
        visible = {"tensors": list(self.tensors), "weights": dict(self.weights)}
        return replace(self, depth=self.depth + 1, nodes=[], initializers=[], **visible)

    def many(self, op_type, inputs, count, **attributes):
        outputs = [self.name() for _ in range(count)]
        names = [getattr(item, "name", item) for item in inputs]
        label = self.pick("", self.name(), outputs[0])
        self.nodes.append(helper.make_node(op_type, names, outputs, label, **attributes))
        return outputs

    def op(self, op_type, *inputs, **attributes):
        return self.many(op_type, inputs, 1, **attributes)[0]

    def with_ints(self, op_type, x, key, values, since, **attributes):
        """Add a node whose list `key` turned from an attribute into an input in opset `since`."""
        if self.opset < since:
            return self.op(op_type, x, **{key: values}, **attributes)
        return self.op(op_type, x, self.ints(values), **attributes)

    def constant(self, values, dtype=None):
        dtype = dtype or self.dtype
        tensor = numpy_helper.from_array(np.asarray(values, dtype), self.name())
        # Before opset 9 a Constant node holds floats only.
        if self.in_function or (self.chance(0.2) and (self.opset >= 9 or dtype == np.float32)):
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def ints(self, values):
        return self.constant(values, np.int64)

    def noise(self, shape, mean=0.0, spread=0.3):
        return self.constant(self.rng.normal(mean, spread, shape))

    def weight(self, shape, fan_in):
        """Return a weight that may be shared, partly zero or computed from constants."""
        if shape in self.weights and self.chance(0.4):
            return self.weights[shape]
        values = self.rng.normal(0, fan_in**-0.5, shape)
        if self.chance(0.1) and len(shape) > 1 and min(shape[:2]) > 2:
            values[0] = values[:, 0] = 0
        if self.chance(0.15):
            name = self.op("Transpose", self.constant(values.T))
        elif self.chance(0.1):
            name = self.op("Cast", self.constant(values, np.float16), to=TensorProto.FLOAT)
        else:
            name = self.constant(values)
        self.weights[shape] = self.op("Identity", name) if self.chance(0.1) else name
        return self.weights[shape]

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.initializers)


def declared(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)
