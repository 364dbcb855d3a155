"""Sets of tensors whose channels can be rescaled by changing constants alone."""

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxq.passes.core.gates import GATE_OPS, gated_by, gates_its_input
from onnxq.passes.core.graph import (
    inputs_of,
    is_constant,
    is_op,
    operand,
    rank_of,
    reachable,
    rectifier_ceiling,
    shape_of,
)
from onnxq.passes.core.layers import Layer, is_layer

_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize")
_FLATTENERS = ("Flatten", "Reshape", "Squeeze")


def input_channels(layer: Layer) -> int:
    groups, _, columns = layer.matrix_shape
    return groups * columns // math.prod(layer.weight_shape[2:])


def channel_axis(layer: Layer) -> int:
    """Return 1 or -1. A matrix has both, and goes by 1 so that it can follow a convolution."""
    return 1 if rank_of(layer.inputs[0]) == 2 else layer.channel_axis


def is_rescalable(layer: Layer) -> bool:
    """A weight that others read too would have to be stored twice."""
    return layer.is_linear_map and layer.weight is not None and len(layer.weight.uses()) == 1


def _is_pool(node: ir.Node) -> bool:
    """A Resize that crops may blend channels, and fills in a value that no factor scales."""
    mode = "coordinate_transformation_mode"
    return is_op(node, *_POOLS) and node.attributes.get_string(mode, "") != "tf_crop_and_resize"


def _keeps_channels(node: ir.Node | None) -> bool:
    """Tell a Reshape that only joins or parts the batch and the tokens."""
    if not is_op(node, "Reshape", "Flatten"):
        return False
    before, after = (tuple(x.shape or ()) for x in (operand(node, 0), node.outputs[0]))
    is_alike = {len(before), len(after)} == {2, 3} and before[-1] == after[-1]
    return is_alike and isinstance(after[-1], int) and after[-1] > 1


@dataclass
class ChannelGroup:
    """Dividing a channel of `tensors` takes dividing it in `sources` and `constants`, and
    multiplying it in `sinks`. Every node in between commutes with a positive factor."""

    axis: int
    channels: int
    tensors: dict[ir.Value, None] = field(default_factory=dict)
    sources: list[Layer] = field(default_factory=list)
    sinks: list[Layer] = field(default_factory=list)
    constants: dict[tuple[ir.Node, int], int] = field(default_factory=dict)
    """Constant operands, each with the number of axes that follow its channel axis."""
    gates: dict[ir.Node, None] = field(default_factory=dict)
    """Activations that need their input as it was, to gate the rescaled one with."""
    is_closed: bool = True
    """False if something else makes or reads one of the tensors."""

    @classmethod
    def before(cls, layer: Layer) -> "ChannelGroup":
        """Return the group of the tensor that `layer` reads."""
        is_flattened = _keeps_channels(layer.inputs[0].producer()) and layer.is_product
        group = cls(-1 if is_flattened else channel_axis(layer), input_channels(layer))
        group.tensors = dict.fromkeys(reachable(layer.inputs[:1], group._neighbours))
        return group

    def _neighbours(self, tensor: ir.Value) -> list[ir.Value]:
        maker, found = tensor.producer(), []
        if maker is None or tensor.is_graph_output() or tensor is not maker.outputs[0]:
            self.is_closed = False
        elif not self._take_source(maker):
            found += self._pass_through(maker)
        for reader, index in tensor.uses():
            if is_op(reader, "Shape"):
                continue
            if reader.graph is not tensor.graph or (index and not is_op(reader, "Add", "Mul")):
                self.is_closed = False
            elif is_op(reader, *GATE_OPS) and gates_its_input(reader):
                self.gates[reader] = None
            elif not self._take_sink(reader):
                found += self._pass_through(reader)
        return found

    def _take_sink(self, node: ir.Node) -> bool:
        layer = self._fitting_layer(node)
        if layer is None or input_channels(layer) != self.channels:
            return False
        self.sinks.append(layer)
        return True

    def _take_source(self, node: ir.Node) -> bool:
        if layer := self._fitting_layer(node):
            has_own_bias = layer.bias_slot is not None or is_op(node, "MatMul")
            if fits := has_own_bias and layer.output_channels == self.channels:
                self.sources.append(layer)
            return fits
        slots, trailing = self._gains_of(node)
        operands = [node.inputs[slot] for slot in slots]
        if not slots or not all(v and self._is_per_channel(v, trailing) for v in operands):
            return False
        self.constants |= {(node, slot): trailing for slot in slots}
        return True

    def _gains_of(self, node: ir.Node) -> tuple[list[int], int]:
        """Return the operands that set the scale of each channel of the node's result."""
        given = [slot for slot, value in enumerate(node.inputs[:3]) if slot and value]
        if is_op(node, "BatchNormalization", "InstanceNormalization") and self.axis == 1:
            return given, 0
        trailing = self._trailing_axes(node.outputs[0])
        if is_op(node, "LayerNormalization", "RMSNormalization") and trailing == 0:
            return given, 0
        if is_op(node, "Mul") and trailing is not None:
            stored = [slot for slot, value in enumerate(inputs_of(node)) if is_constant(value)]
            return stored[:1], trailing
        return [], 0

    def _pass_through(self, node: ir.Node) -> list[ir.Value]:
        """Return the tensors that share their factors across `node`."""
        ends = [*inputs_of(node)[:1], *node.outputs[:1]]
        if is_op(node, "Add") and self._take_addends(node):
            return [node.outputs[0], *(v for v in inputs_of(node) if not is_constant(v))]
        # A factor would move a finite ceiling, such as ReLU6's.
        if is_op(node, "LeakyRelu", "PRelu") or rectifier_ceiling(node) == math.inf:
            return ends
        passed = ends[0] if is_op(node, "HardSwish") else gated_by(node)
        if passed and self._has_the_channels(passed) and rank_of(passed) == rank_of(ends[-1]):
            self.gates |= {node: None} if is_op(node, "HardSwish") else {}
            return [passed, ends[-1]]
        if self.axis == -1 and _keeps_channels(node):
            return ends
        if _is_pool(node) and self.axis == 1 and all(map(self._has_the_channels, ends)):
            return ends
        if is_op(node, *_FLATTENERS) and self.axis == 1 and all(map(self._is_only_channels, ends)):
            return ends
        self.is_closed = False
        return []

    def _take_addends(self, add: ir.Node) -> bool:
        rank, trailing = rank_of(add.outputs[0]), self._trailing_axes(add.outputs[0])
        for slot, value in enumerate(inputs_of(add)):
            if not is_constant(value):
                is_aligned = self.axis == -1 or rank_of(value) == rank
                if not (is_aligned and self._has_the_channels(value)):
                    return False
            elif trailing is not None and self._is_per_channel(value, trailing):
                self.constants[add, slot] = trailing
            else:
                return False
        return True

    def _fitting_layer(self, node: ir.Node) -> Layer | None:
        if is_layer(node) and is_rescalable(layer := Layer(node)):
            return layer if self.axis in (channel_axis(layer), layer.channel_axis) else None
        return None

    def _trailing_axes(self, value: ir.Value) -> int | None:
        rank = rank_of(value)
        return 0 if self.axis == -1 else rank - 2 if rank and rank > 1 else None

    def _is_per_channel(self, value: ir.Value, trailing: int) -> bool:
        shape = shape_of(value) if is_constant(value) else ()
        return len(shape) > trailing and shape[-1 - trailing] == self.channels

    def _has_the_channels(self, value: ir.Value) -> bool:
        shape = value.shape
        return shape is not None and len(shape) > 1 and shape[self.axis] == self.channels

    def _is_only_channels(self, value: ir.Value) -> bool:
        rest = value.shape.dims[2:] if value.shape else ()
        return self._has_the_channels(value) and all(size == 1 for size in rest)
