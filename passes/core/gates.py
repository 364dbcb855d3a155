"""Gates: a tensor times a number from 0 to 1, as in SiLU, HardSwish and squeeze-and-excite."""

import onnx_ir as ir

from onnxq.passes.core.graph import inputs_of, is_op, operand, sole_consumer

GATE_SUFFIX = "/onnxq_gate"
"""Marks the tensors inside a gated activation, which the original does not have."""
GATE_OPS = ("HardSigmoid", "Sigmoid")
# Past this, a Sigmoid is within half a uint8 step of its ends.
_SIGMOID_REACH = 6.5


def gated_by(product: ir.Node) -> ir.Value | None:
    """Return the tensor that a Mul passes on, if its other operand is a gate."""
    passed = [x for x in inputs_of(product) if not is_op(x.producer(), *GATE_OPS)]
    return passed[0] if is_op(product, "Mul") and len(passed) == 1 else None


def gates_its_input(node: ir.Node) -> bool:
    """Tell a HardSwish, and the Sigmoid of a SiLU."""
    if not is_op(node, *GATE_OPS):
        return is_op(node, "HardSwish")
    product = sole_consumer(node.outputs[0])
    return product is not None and gated_by(product) is operand(node, 0)


def reach_of(gate: ir.Node) -> tuple[float, float]:
    """Return the inputs between which a gate moves."""
    if is_op(gate, "Sigmoid"):
        return -_SIGMOID_REACH, _SIGMOID_REACH
    alpha = gate.attributes.get_float("alpha", 0.2) if is_op(gate, "HardSigmoid") else 1 / 6
    beta = gate.attributes.get_float("beta", 0.5)
    low, high = sorted((-beta / (alpha or 1), (1 - beta) / (alpha or 1)))
    return low, high
