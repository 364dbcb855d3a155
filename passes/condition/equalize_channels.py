"""Rescaling channels between layers, inside the constants on either side."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.passes.condition.smooth_channels import FACTORS_SUFFIX
from onnxq.passes.core.channel_groups import ChannelGroup
from onnxq.passes.core.channels import scale_inputs, scale_outputs, update_bias
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.gates import GATE_SUFFIX
from onnxq.passes.core.graph import Array, is_op, operand, rank_of
from onnxq.passes.core.layers import layers_of


class EqualizeChannels(Pass):
    """Divides the input of each named layer, and its whole group, by a factor for each channel.

    The model computes the same outputs with the same nodes, and a Mul before each gate.
    """

    def __init__(self, factors: Mapping[str, Array]) -> None:
        self._factors = factors

    def edit(self, editor: Editor) -> None:
        layers = layers_of(editor.model)
        for name, factors in self._factors.items():
            group = ChannelGroup.before(layers[name])
            assert group.is_closed, f"The input of {name} cannot be rescaled."
            _rescale(editor, group, factors)


def _rescale(editor: Editor, group: ChannelGroup, factors: Array) -> None:
    for layer in group.sources:
        scale_outputs(editor, layer, 1 / factors)
        if layer.bias_slot and layer.bias_slot[0] is layer.node:
            update_bias(editor, layer, times=1 / factors)
    for (node, slot), trailing in group.constants.items():
        inverse = (1 / factors).reshape(-1, *[1] * trailing).astype(np.float32)
        scaled = editor.derived(node, [operand(node, slot)], partial(np.multiply, inverse))
        editor.set_input(node, slot, scaled)
    for layer in group.sinks:
        scale_inputs(editor, layer, factors)
    for node in group.gates:
        _restore_for(editor, node, factors, group.axis)


def _restore_for(editor: Editor, node: ir.Node, factors: Array, axis: int) -> None:
    source, wish = operand(node, 0), f"{node.name}{GATE_SUFFIX}"
    trailing = [1] * (0 if axis == -1 else (rank_of(source) or 2) - 2)
    stored = editor.constant(node, f"{node.name}{FACTORS_SUFFIX}", factors.reshape(-1, *trailing))
    unscaled = editor.alike(node, "Mul", [source, stored], wish)
    if is_op(node, "HardSwish"):
        gate = editor.alike(node, "HardSigmoid", [unscaled], wish, alpha=1 / 6)
        editor.change(node, "Mul", [source, gate])
    else:
        editor.set_input(node, 0, unscaled)
