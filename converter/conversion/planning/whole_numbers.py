"""Class numbers, indices and counts that a graph casts to float and returns."""

import onnx_ir as ir

from onnxq.passes.core.graph import (
    MOVING_OPS,
    computed_floats,
    is_float32,
    is_op,
    operand,
    reachable,
    source_past,
    static_shape,
)


def whole_number_outputs(model: ir.Model) -> dict[ir.Value, int]:
    """Return the tensors that take them to an output, each with the largest that the graph allows.

    That is 0 where the graph does not say.
    """

    def sources(value: ir.Value) -> list[ir.Value]:
        return computed_floats(node) if is_op(node := value.producer(), *MOVING_OPS) else []

    returned = set(reachable(filter(is_float32, model.graph.outputs), sources))

    def copies(value: ir.Value) -> list[ir.Value]:
        return [x for node in value.consumers() for x in node.outputs if value in sources(x)]

    found: dict[ir.Value, int] = {}
    for cast in (x for x in model.graph if is_op(x, "Cast") and x.outputs[0] in returned):
        if (numbers := operand(cast, 0)).dtype and numbers.dtype.is_integer():
            for value in returned.intersection(reachable(cast.outputs, copies)):
                found[value] = max(found.get(value, 0), _largest_index(numbers))
    return found


def _largest_index(numbers: ir.Value) -> int:
    """Calibration may well lack the last class."""
    node = source_past(numbers, "Cast", *MOVING_OPS - {"Concat", "Where"}).producer()
    if not (is_op(node, "ArgMax", "ArgMin", "TopK") and (sizes := static_shape(operand(node, 0)))):
        return 0
    return sizes[node.attributes.get_int("axis", -1 if is_op(node, "TopK") else 0)] - 1
