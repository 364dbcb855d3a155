"""What ONNX's operator schemas say about a node: its version, and the types that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import onnx
import onnx_ir as ir

from onnxq.passes.core.graph import is_float32, is_op, subgraphs_of

# Attributes that name or hold a result's type, which would then contradict the new inputs.
_TYPE_ATTRIBUTES = frozenset({"dtype", "output_dtype", "precision"})


@dataclass(frozen=True)
class Slots:
    """The positions of a node's inputs and outputs that change type together."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def retypable_slots(node: ir.Node, opset: int, dtype: ir.DataType) -> Slots | None:
    """Return the float32 slots that can become `dtype`, or None if the node must stay as it is."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if (
        node.domain != ""
        or any(subgraphs_of(node))
        or _TYPE_ATTRIBUTES & node.attributes.keys()
        # Sequences and optionals cannot be cast.
        or not all(isinstance(value.type, ir.TensorType) for value in values)
        or (signature := _signature(node.op_type, opset, dtype)) is None
    ):
        return None
    input_names, output_names, allowed = signature
    inputs = _float_slots(node.inputs, input_names)
    outputs = _float_slots(node.outputs, output_names)
    if is_op(node, "DequantizeLinear"):  # Its result has the scale's type, under any name.
        outputs = dict.fromkeys(outputs, inputs.get(1, ""))
    movable = allowed & set(inputs.values())
    # The first operand and result carry the signal; narrowing only the others gains nothing.
    if not inputs or not all(next(iter(s.values())) in movable for s in (inputs, outputs) if s):
        return None
    # A result whose type no operand names may follow one all the same, as a missing state does.
    if allowed & set(outputs.values()) - movable:
        return None
    return Slots(
        tuple(index for index, name in inputs.items() if name in movable),
        tuple(index for index, name in outputs.items() if name in movable),
    )


def _float_slots(values: Sequence[ir.Value | None], names: tuple[str, ...]) -> dict[int, str]:
    # A variadic parameter comes last, and covers every further position.
    return {
        index: names[min(index, len(names) - 1)]
        for index, value in enumerate(values)
        if names and is_float32(value)
    }


@cache
def _signature(
    op_type: str, opset: int, dtype: ir.DataType
) -> tuple[tuple[str, ...], tuple[str, ...], frozenset[str]] | None:
    """Return the type parameter of each input and output, and those that allow `dtype`."""
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    wanted = f"tensor({dtype.name.lower()})"
    return (
        tuple(parameter.type_str for parameter in schema.inputs),
        tuple(parameter.type_str for parameter in schema.outputs),
        frozenset(
            c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs
        ),
    )


@cache
def definition_version(op_type: str, opset: int) -> int | None:
    """Return the opset that last changed a standard operator, or None if `opset` lacks it."""
    if not onnx.defs.has(op_type, opset):
        return None
    return int(onnx.defs.get_schema(op_type, opset).since_version)
