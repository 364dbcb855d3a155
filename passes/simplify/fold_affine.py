"""Fold a batch norm, or a Mul, Div, Add or Sub by one number per channel, into the layer before.

Applies to Conv, ungrouped ConvTranspose and Gemm. Does nothing where the layer's result has
another reader, or where scaling would split a weight that layers share.
"""

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.channels import scale_outputs, update_bias
from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import (
    Array,
    array_of,
    inputs_of,
    is_constant,
    is_float32,
    is_op,
    shape_of,
    sole_consumer,
)
from onnxq.passes.core.layers import Layer, layers_of

# A larger shift is a mask or an offset, which would swamp the layer's own range.
_LARGEST_SHIFT = 1e4


class FoldAffine(Pass):
    def edit(self, editor: Editor) -> None:
        for layer in layers_of(editor.model).values():
            if is_float32(layer.output) and not is_op(layer.node, "MatMul"):
                while _fold_next(editor, layer):
                    pass


def _fold_next(editor: Editor, layer: Layer) -> bool:
    follower = sole_consumer(layer.output)
    if follower is None or layer.weight is None or layer.bias_slot is None:
        return False
    if (affine := _as_affine(follower, layer)) is None:
        return False
    times, plus = affine
    if not np.isfinite(times).all() or not (np.abs(plus) < _LARGEST_SHIFT).all():
        return False
    if (times != 1).any():
        has_channel_axis = layer.weight_shape[layer.weight_axis or 0] == layer.output_channels
        if len(layer.weight.uses()) > 1 or not has_channel_axis:
            return False
        scale_outputs(editor, layer, times)
    update_bias(editor, layer, times=times, plus=plus)
    editor.replace(follower.outputs[0], layer.output)
    editor.remove(follower)
    return True


def _as_affine(node: ir.Node, layer: Layer) -> tuple[Array, Array] | None:
    """Return the factor and the shift that `node` applies to each of the layer's channels."""
    others = [value for value in inputs_of(node) if value is not layer.output]
    if not all(map(is_constant, others)):
        return None
    channels, comes_first = layer.output_channels, node.inputs[0] is layer.output
    if is_op(node, "BatchNormalization") and len(node.outputs) == 1 and comes_first:
        if any(shape_of(value) != (channels,) for value in others):
            return None
        gamma, beta, mean, variance = (array_of(value).astype(np.float64) for value in others)
        with np.errstate(all="ignore"):
            times = gamma / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
            return times, beta - mean * times
    if not (is_op(node, "Mul", "Add") or (is_op(node, "Div", "Sub") and comes_first)):
        return None
    rank, shape = len(layer.weight_shape), shape_of(others[0])
    aligned = (1,) * (rank - len(shape)) + shape
    if aligned not in ((1,) * rank, (1, channels, *(1,) * (rank - 2))):
        return None
    vector = np.broadcast_to(array_of(others[0]).astype(np.float64).ravel(), channels)
    with np.errstate(all="ignore"):
        if is_op(node, "Mul", "Div"):
            return vector if is_op(node, "Mul") else 1 / vector, np.zeros(channels)
    return np.ones(channels), vector if is_op(node, "Add") else -vector
