"""Assembles a model that carries sequences, shaped [batch, length, width], through large layers."""

from dataclasses import dataclass, field

import numpy as np
from graphs.graph_builder import Builder, Tensor, declared
from onnx import helper

WIDTHS = (128, 128, 160)
FUSED = "com.microsoft"


@dataclass
class HeavyBuilder(Builder):
    """A tensor's shape is (length, width). An axis that is dynamic has a name for its size."""

    batch: int | str = 1
    length: int | str = 8
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    draws: dict = field(default_factory=dict)
    """For each input, a function from a sample's batch size and length to its value."""
    kinds: list = field(default_factory=list)
    weight_sizes: list = field(default_factory=list)

    @property
    def is_dynamic(self):
        return isinstance(self.length, str)

    def width(self):
        return self.pick(*WIDTHS)

    def sequence(self, name, width):
        return Tensor(name, (self.length, width))

    def declared(self, name, shape=None, dtype=None):
        return declared(name, shape, helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def input(self, shape, draw, dtype=None):
        name, dtype = self.name(), dtype or self.dtype
        self.inputs.append(self.declared(name, shape, dtype))
        self.draws[name] = lambda *sizes: np.asarray(draw(*sizes), dtype)
        return name

    def normal_input(self, width, spread=1.0):
        def draw(batch, length):
            return self.rng.normal(0, spread, (batch, length, width))

        return self.sequence(self.input([self.batch, self.length, width], draw), width)

    def output(self, name, shape):
        self.outputs.append(self.declared(name, shape))

    def fused(self, op_type, *inputs, **attributes):
        return self.op(op_type, *inputs, domain=FUSED, **attributes)

    def table(self, shape, mean=0.0, spread=1.0):
        self.weight_sizes.append(np.prod(shape))
        return self.noise(shape, mean, spread)

    def weight(self, shape, fan_in):
        """Return a weight of its own. No row is zero, since a channel is judged by its spread."""
        if self.chance(0.1):
            return self.op("Transpose", self.table(shape[::-1], spread=fan_in**-0.5))
        return self.table(shape, spread=fan_in**-0.5)

    def bias(self, *shape):
        return self.noise(shape, spread=0.1)

    def maybe(self, name_of):
        """Return an optional input, made by `name_of`, or the empty name that leaves it out."""
        return name_of() if self.chance(0.6) else ""

    def transpose(self, x, *order):
        return self.op("Transpose", x, perm=order)

    def reshape(self, x, *shape):
        return self.op("Reshape", x, self.ints(shape))

    def size_of(self, x, axes):
        return self.op("Gather", self.op("Shape", x), self.ints(axes))

    def unflatten(self, rows, x, width):
        """Give `rows` the batch and the length of `x`."""
        shape = self.op("Concat", self.size_of(x, [0, 1]), self.ints([width]), axis=0)
        return self.sequence(self.op("Reshape", rows, shape), width)

    def part(self, x, start, stop, axis=0):
        return self.op("Slice", x, *(self.ints([bound]) for bound in (start, stop, axis)))

    def squeeze(self, x, axis):
        return self.with_ints("Squeeze", x, "axes", [axis], 13)

    def unsqueeze(self, x, axis):
        return self.with_ints("Unsqueeze", x, "axes", [axis], 13)
