"""What the schemas of ONNX and ONNX Runtime say about a node: its version, and its types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import onnx
import onnx_ir as ir

from onnxq.passes.core.graph import has_type, is_op, subgraphs_of

# Attributes that name or hold a result's type, which would then contradict the new inputs.
_TYPE_ATTRIBUTES = frozenset({"dtype", "output_dtype", "precision"})


@dataclass(frozen=True)
class _Signature:
    """The type parameter of each input and output, and the types that each parameter allows."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: dict[str, list[str]]

    def allowing(self, dtype: ir.DataType) -> set[str]:
        wanted = f"tensor({dtype.name.lower()})"
        return {name for name, allowed in self.types.items() if wanted in allowed}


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
    if (
        any(subgraphs_of(node))
        or _TYPE_ATTRIBUTES & node.attributes.keys()
        # Sequences and optionals cannot be cast.
        or not all(isinstance(value.type, ir.TensorType) for value in values)
        or (signature := _signature(node.domain, node.op_type, opset)) is None
    ):
        return None
    allowed = signature.allowing(dtype)
    inputs = _slots_of(own, node.inputs, signature.inputs)
    outputs = _slots_of(own, node.outputs, signature.outputs)
    if is_op(node, "DequantizeLinear"):  # Its result has the scale's type, under any name.
        outputs = dict.fromkeys(outputs, inputs.get(1, ""))
    # The runtime's own attention gives its cache the type of the query, even with no past.
    movable = allowed if is_runtime_op(node) else allowed & set(inputs.values())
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


def is_runtime_op(node: ir.Node) -> bool:
    """Tell whether ONNX Runtime defines the operator, and ONNX does not."""
    is_standard = not node.domain and onnx.defs.has(node.op_type)
    return not is_standard and (node.domain, node.op_type) in _runtime_signatures()


def result_types(node: ir.Node, opset: int) -> dict[ir.Value, ir.DataType]:
    """Return the types of the results that follow from the schema and from the inputs' types."""
    signature = _signature(node.domain, node.op_type, opset)
    values = (*node.inputs, *node.outputs)
    if signature is None or any(subgraphs_of(node)) or any(map(_is_container, values)):
        return {}
    bound = {
        name: ir.DataType[allowed[0].removeprefix("tensor(")[:-1].upper()]
        for name, allowed in signature.types.items()
        if len(allowed) == 1 and allowed[0].startswith("tensor(")
    }
    bound |= {n: x.dtype for x, n in _named(node.inputs, signature.inputs) if x and x.dtype}
    # Every other result of the runtime's operators has the type of the first.
    if is_runtime_op(node) and signature.outputs and (first := bound.get(signature.outputs[0])):
        bound = dict.fromkeys(signature.allowing(first), first) | bound
    return {x: bound[n] for x, n in _named(node.outputs, signature.outputs) if x and n in bound}


def _is_container(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.SequenceType | ir.OptionalType)


def _named(
    values: Sequence[ir.Value | None], names: tuple[str, ...]
) -> list[tuple[ir.Value | None, str]]:
    # A variadic parameter comes last, and covers every further position.
    return [(x, names[min(index, len(names) - 1)]) for index, x in enumerate(values) if names]


def _slots_of(
    dtype: ir.DataType, values: Sequence[ir.Value | None], names: tuple[str, ...]
) -> dict[int, str]:
    return {i: name for i, (x, name) in enumerate(_named(values, names)) if has_type(x, dtype)}


@cache
def _signature(domain: str, op_type: str, opset: int) -> _Signature | None:
    if domain or not onnx.defs.has(op_type):
        return _runtime_signatures().get((domain, op_type))
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    return _Signature(
        tuple(parameter.type_str for parameter in schema.inputs),
        tuple(parameter.type_str for parameter in schema.outputs),
        {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints},
    )


@cache
def _runtime_signatures() -> dict[tuple[str, str], _Signature]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return {
        (schema.domain, schema.name): _Signature(
            tuple(parameter.typeStr for parameter in schema.inputs),
            tuple(parameter.typeStr for parameter in schema.outputs),
            {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints},
        )
        for schema in get_all_operator_schema()
        if schema.domain in ("", "com.microsoft")
    }


@cache
def definition_version(op_type: str, opset: int) -> int | None:
    """Return the opset that last changed a standard operator, or None if `opset` lacks it."""
    if not onnx.defs.has(op_type, opset):
        return None
    return int(onnx.defs.get_schema(op_type, opset).since_version)
