"""Telling a model's real tokens from its padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array, fed_inputs, is_op, name_of
from onnxq.passes.core.layers import is_layer


def mask_inputs(model: ir.Model) -> dict[str, int]:
    """Return the inputs that act as attention masks, each with the value that marks a token.

    Names do not tell: Keras's `padding_mask` has 1 for tokens, and PyTorch's `key_padding_mask`
    has 1 for padding. The graph does, since padding lowers the scores that reach a Softmax.
    """
    slopes = {name_of(value): _slope_at_softmax(value, model) for value in fed_inputs(model)}
    return {name: int(slope > 0) for name, slope in slopes.items() if slope}


def real_tokens(feed: Mapping[str, Any], masks: Mapping[str, int]) -> Array | None:
    """Return [batch, length] flags, if `feed` has one mask of 0 and 1 that hides anything."""
    found = [
        mask == real
        for name, real in masks.items()
        if isinstance(mask := feed.get(name), np.ndarray)
        and mask.ndim == 2
        and np.isin(mask, (0, 1)).all()
    ]
    return found[0] if len(found) == 1 and found[0].any() and not found[0].all() else None


def without_padding(values: Array, tokens: Array | None) -> Array:
    """Return the rows of real tokens, if `values` has one row for each token."""
    if tokens is None or values.shape[:-1] not in (tokens.shape, (tokens.size,)):
        return values
    return np.asarray(values.reshape(tokens.size, -1)[tokens.ravel()])


def is_channels_first(value: ir.Value) -> bool:
    """A convolution's channels must not be taken for tokens, even if there are as many."""
    ends = (value.producer(), *value.consumers())
    return any(is_op(node, "Conv", "ConvTranspose") for node in ends)


def _slope_at_softmax(start: ir.Value, model: ir.Model) -> int:
    """Return 1 if raising `start` raises a Softmax's input through no layer, -1 if it lowers it."""
    slopes: dict[ir.Value | None, int] = {start: 1}
    for node in model.graph.all_nodes():
        index = next((i for i, value in enumerate(node.inputs) if value in slopes), None)
        if index is None or is_layer(node) or is_op(node, "Shape", "Size"):
            continue
        slope = slopes[node.inputs[index]]
        if is_op(node, "Softmax", "Attention"):
            return slope
        slopes |= dict.fromkeys(node.outputs, -slope if _reverses(node, index) else slope)
    return 0


def _reverses(node: ir.Node, index: int) -> bool:
    """Tell whether the node's result falls as this input rises."""
    if is_op(node, "Where"):
        return index == 0 and (_fill(node.inputs[1]) or 0) < (_fill(node.inputs[2]) or 0)
    if is_op(node, "Mul"):
        return (_fill(node.inputs[1 - index]) or 0) < 0
    if is_op(node, "Equal"):
        return _fill(node.inputs[1 - index]) == 0
    if is_op(node, "Sub", "Greater", "GreaterOrEqual"):
        return index == 1
    return index == 0 and is_op(node, "Not", "Neg", "Less", "LessOrEqual")


def _fill(value: ir.Value | None) -> float | None:
    """Return the one number that `value` holds, if the graph says."""
    maker = value.producer() if value else None
    if maker and is_op(maker, "Cast", "CastLike", "Expand", "Identity", "Reshape", "Unsqueeze"):
        return _fill(maker.inputs[0])
    tensor = ir.convenience.get_const_tensor(value) if value else None
    if maker and is_op(maker, "ConstantOfShape"):
        tensor = maker.attributes.get_tensor("value")
    if tensor is None or tensor.size != 1 or tensor.dtype == ir.DataType.STRING:
        return None
    return float(tensor.numpy().item())
