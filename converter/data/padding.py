"""Telling a model's real tokens from its padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array, fed_inputs, is_op, name_of
from onnxq.passes.core.layers import is_layer


def mask_inputs(model: ir.Model) -> list[str]:
    """Return the inputs that reach a Softmax through no layer, as an attention mask does."""
    return [name_of(value) for value in fed_inputs(model) if _reaches_softmax(value)]


def real_tokens(feed: Mapping[str, Any], masks: list[str]) -> Array | None:
    """Return [batch, length] flags, if `feed` has one mask of 0 and 1 that hides anything."""
    found = [
        # PyTorch's `key_padding_mask` marks the padding, where other masks mark the tokens.
        mask == (0 if "pad" in name.lower() else 1)
        for name in masks
        if isinstance(mask := feed[name], np.ndarray)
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


def _reaches_softmax(start: ir.Value) -> bool:
    seen, waiting = set(), [start]
    while waiting:
        for node in waiting.pop().consumers():
            if is_op(node, "Softmax", "Attention"):
                return True
            if node not in seen and not is_layer(node) and not is_op(node, "Shape", "Size"):
                seen.add(node)
                waiting += node.outputs
    return False
