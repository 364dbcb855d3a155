"""What ONNX's operator schemas say about a node: its version, and the types that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import onnx
import onnx_ir as ir

from onnxq.passes.core.graph import has_type, is_contrib_op, is_op, subgraphs_of

# Attributes that name or hold a result's type, which would then contradict the new inputs.
_TYPE_ATTRIBUTES = frozenset({"dtype", "output_dtype", "precision"})
# fmt: off
_FUSED_OPS = (
    "Attention", "BiasGelu", "EmbedLayerNormalization", "FastGelu", "FusedMatMul", "Gelu",
    "MultiHeadAttention", "QuickGelu", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization",
)
# fmt: on


@dataclass(frozen=True)
class Slots:
    """The positions of a node's inputs and outputs that change type together."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def retypable_slots(
    node: ir.Node, opset: int, dtype: ir.DataType, own: ir.DataType = ir.DataType.FLOAT
) -> Slots | None:
    """Return the slots of type `own` that can become `dtype`, or None if the node must stay."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if has_one_float_type(node) and dtype != ir.DataType.BFLOAT16 and all(v.type for v in values):
        sides = (_slots_of(own, side, ("T",)) for side in (node.inputs, node.outputs))
        return Slots(*map(tuple, sides))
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
    inputs = _slots_of(own, node.inputs, input_names)
    outputs = _slots_of(own, node.outputs, output_names)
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


def has_one_float_type(node: ir.Node) -> bool:
    """Tell whether `node` is a fused operator whose floats are all float32 or all float16."""
    # A norm's mean and deviation are float32 in either case.
    gives_statistics = node.op_type.startswith("Skip") and any(v.name for v in node.outputs[1:3])
    return is_contrib_op(node, *_FUSED_OPS) and not gives_statistics


def _slots_of(
    dtype: ir.DataType, values: Sequence[ir.Value | None], names: tuple[str, ...]
) -> dict[int, str]:
    # A variadic parameter comes last, and covers every further position.
    return {
        index: names[min(index, len(names) - 1)]
        for index, value in enumerate(values)
        if names and has_type(value, dtype)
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
