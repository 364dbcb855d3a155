"""Judging an integer tensor behind its activation, since its range ends where that is flat."""

from collections.abc import Callable

import onnx_ir as ir

from onnxq.passes.core.gates import GATE_OPS
from onnxq.passes.core.graph import Array, is_op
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
