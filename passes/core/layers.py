"""A view of Conv, ConvTranspose, MatMul and Gemm that hides how their weights are laid out."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import (
    Array,
    array_of,
    input_at,
    is_constant,
    is_op,
    name_of,
    operand,
    rectifier_ceiling,
    shape_of,
    sole_consumer,
    words,
)

LAYER_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
# What other tools write in their place, in any domain.
INTEGER_LAYER_OPS = words("""
    ConvInteger DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat MatMulNBits QGemm
    QLinearConv QLinearMatMul
""")
# Shorter blocks of a weight would spend more on scales than they save.
SHORTEST_BLOCK = 8


@dataclass(frozen=True)
class Layer:
    """A node that multiplies an input by a weight, or by another input."""

    node: ir.Node

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def output(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def is_product(self) -> bool:
        return is_op(self.node, "MatMul", "Gemm")

    @property
    def is_scaled(self) -> bool:
        """Whether it is a Gemm with a factor on its product or its bias."""
        return any(self.node.attributes.get_float(name, 1.0) != 1 for name in ("alpha", "beta"))

    @property
    def weight(self) -> ir.Value | None:
        """The stored right operand. A stored left one is quantized as an input is."""
        return value if is_constant(value := operand(self.node, 1)) else None

    @property
    def weight_shape(self) -> tuple[int, ...]:
        assert self.weight is not None
        return shape_of(self.weight)

    @property
    def inputs(self) -> list[ir.Value]:
        """The operands other than the weight."""
        return [operand(self.node, index) for index in range(1 if self.weight else 2)]

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1) if is_op(self.node, "Conv") else 1

    @property
    def weight_axis(self) -> int | None:
        """The weight's axis of output channels, if runtimes take a scale for each."""
        if self.weight is None:
            return None
        if is_op(self.node, "MatMul"):
            return 1 if len(self.weight_shape) == 2 else None
        if is_op(self.node, "Gemm"):
            return 0 if self.node.attributes.get_int("transB", 0) else 1
        return 0 if is_op(self.node, "Conv") else 1

    @property
    def summed_axis(self) -> int | None:
        """The weight's axis of input channels, along which blocks run; None for a vector."""
        if self.weight is None or (rank := len(self.weight_shape)) < 2:
            return None
        return rank - 2 if self.weight_axis is None else 1 - self.weight_axis

    @property
    def is_linear_map(self) -> bool:
        """Whether each output is a row of `as_matrix` times a patch or row of the input."""
        return (
            self.weight_axis is not None
            and not is_op(self.node, "ConvTranspose")
            and not self.node.attributes.get_int("transA", 0)
        )

    @property
    def channel_axis(self) -> int:
        """The axis of channels in the input and in the output."""
        return -1 if self.is_product else 1

    @property
    def output_channels(self) -> int:
        assert self.weight_axis is not None
        groups = self.node.attributes.get_int("group", 1)
        return self.weight_shape[self.weight_axis] * groups // self.groups

    @property
    def matrix_shape(self) -> tuple[int, int, int]:
        """The shape of `as_matrix`."""
        shape = self.weight_shape
        channels = 1 if self.weight_axis is None else shape[self.weight_axis]
        return self.groups, channels // self.groups, int(np.prod(shape)) // max(channels, 1)

    def as_matrix(self, weight: Array) -> Array:
        """Return the weight as [groups, outputs of a group, inputs of an output]."""
        if self.weight_axis is not None:
            weight = np.moveaxis(weight, self.weight_axis, 0)
        return weight.reshape(self.matrix_shape)

    def read_matrix(self) -> Array:
        """Return `as_matrix` of the stored weight."""
        assert self.weight is not None
        return self.as_matrix(array_of(self.weight))

    def from_matrix(self, matrix: Array) -> Array:
        """Undo `as_matrix`."""
        shape, axis = list(self.weight_shape), self.weight_axis
        if axis is None:
            return matrix.reshape(shape)
        shape.insert(0, shape.pop(axis))
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(shape), 0, axis))

    @property
    def bias_slot(self) -> tuple[ir.Node, int] | None:
        """The node and input that hold, or could hold, one stored number for each channel."""
        if self.weight_axis is None:
            return None
        if not is_op(self.node, "MatMul"):
            bias = input_at(self.node, 2)
            is_plain = bias is None or self._is_channel_vector(bias)
            return (self.node, 2) if is_plain and not self.is_scaled else None
        if not is_op(add := sole_consumer(self.output), "Add"):
            return None
        index = 1 - add.inputs.index(self.output)
        return (add, index) if self._is_channel_vector(operand(add, index)) else None

    @property
    def bias(self) -> ir.Value | None:
        slot = self.bias_slot
        return slot and input_at(*slot)

    def _is_channel_vector(self, value: ir.Value) -> bool:
        shape = shape_of(value) if is_constant(value) else ()
        return shape[-1:] == (self.output_channels,) and all(size == 1 for size in shape[:-1])


def is_layer(node: ir.Node | None) -> bool:
    """Tell whether `node` is a Conv, ConvTranspose, MatMul or Gemm."""
    return is_op(node, *LAYER_OPS)


def layers_of(model: ir.Model) -> dict[str, Layer]:
    """Return the layers of every graph by name, in graph order."""
    return {name_of(node): Layer(node) for node in model.graph.all_nodes() if is_layer(node)}


def kernel_output(node: ir.Node) -> ir.Value:
    """Return what an integer kernel makes: quantizing to uint8 does a Relu's work too."""
    follower = sole_consumer(node.outputs[0])
    if follower is not None and (rectifier_ceiling(follower) or 0) > 0:
        return follower.outputs[0]
    return node.outputs[0]
