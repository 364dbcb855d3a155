"""Tensors that are not judged as they stand.

An integer tensor is judged behind its activation, since its range ends where that is flat. An
attention mask's huge values would pass for a strong signal, and hide the loss of everything else.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.gates import GATE_OPS
from onnxq.passes.core.graph import Array, is_op, sole_consumer
from onnxq.passes.core.masks import MASK_LEVEL
from onnxq.passes.core.pointwise import Pointwise

View = Callable[[Array, Array], tuple[Array, Array]]
"""Turns the original's values and the converted model's into what is to be compared."""

_FLAT_OPS = (*GATE_OPS, "Clip", "Erf", "HardSwish", "Tanh")


def behind_activation(value: ir.Value) -> View | None:
    """Return a view if nothing but such an activation reads the original's tensor `value`."""
    function = Pointwise.after(value)
    if not any(is_op(node, *_FLAT_OPS) for node in function.nodes) or len(function.exits) != 1:
        return None
    [result] = function.exits
    return lambda want, got: (function.evaluate(want)[result], function.evaluate(got)[result])


def softmax_axis(value: ir.Value) -> int | None:
    """Return the axis of the Softmax that alone reads `value`, if one does."""
    reader = sole_consumer(value)
    return reader.attributes.get_int("axis", -1) if reader and is_op(reader, "Softmax") else None


def holds_mask(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values <= MASK_LEVEL).any())


def as_they_count(expected: Array, actual: Array, axis: int | None) -> tuple[Array, Array]:
    """Return the scores for a Softmax as its results, and a mask without what both hide."""
    if expected.shape != actual.shape or expected.dtype.kind != "f" or not expected.size:
        return expected, actual
    if axis is not None:
        return _softmax(expected, axis), _softmax(actual, axis)
    if holds_mask(expected) and not expected[expected > MASK_LEVEL].any():
        is_hidden = (expected <= MASK_LEVEL) & (actual <= MASK_LEVEL)
        return np.where(is_hidden, 0, expected), np.where(is_hidden, 0, actual)
    return expected, actual


def _softmax(scores: Array, axis: int) -> Array:
    powers = np.exp(scores.astype(np.float64) - scores.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
