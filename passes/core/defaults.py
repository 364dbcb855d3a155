"""Optional inputs: those with a stored default, which a caller may feed or leave out."""

from collections.abc import Mapping

import onnx_ir as ir

from onnxq.passes.core.graph import (
    Array,
    array_of,
    is_constant,
    is_float,
    name_of,
    shape_of,
    static_shape,
)
from onnxq.passes.core.layers import is_layer
from onnxq.passes.core.weights import constants_of, is_weight

# Before this version of the file format, every initializer had to be an input.
FIRST_FREE_IR_VERSION = 4


def overridable_inputs(model: ir.Model) -> list[ir.Value]:
    """Return the initializers that a runtime lets its caller feed."""
    inputs = model.graph.inputs if model.ir_version >= FIRST_FREE_IR_VERSION else ()
    return [value for value in inputs if is_constant(value)]


def defaults_of(model: ir.Model) -> dict[str, Array]:
    """Return those that are meant to be fed, and not there because an exporter lists all weights.

    Such an exporter declares each tensor's own shape.
    """
    listed = overridable_inputs(model)
    if _lists_weights(model, [x for x in listed if static_shape(x) == shape_of(x)]):
        listed = [x for x in listed if x.shape is not None and static_shape(x) is None]
    return {name_of(value): array_of(value) for value in listed}


def without_defaults(model: ir.Model, defaults: Mapping[str, Array]) -> ir.Model:
    """Return a model in which these inputs must be fed, so that nothing takes them for weights."""
    copy = model.clone() if defaults else model
    for name in defaults:
        copy.graph.initializers.pop(name).const_value = None
    return copy


def with_defaults(model: ir.Model, defaults: Mapping[str, Array]) -> ir.Model:
    """Undo `without_defaults`, in the types that the inputs have by now."""
    copy = model.clone() if defaults else model
    for value in copy.graph.inputs:
        if (name := name_of(value)) in defaults and value.dtype is not None:
            content = defaults[name].astype(value.dtype.numpy())
            is_text = value.dtype == ir.DataType.STRING
            value.const_value = (ir.StringTensor if is_text else ir.Tensor)(content, name=name)
            copy.graph.register_initializer(value)
    return copy


def _lists_weights(model: ir.Model, listed: list[ir.Value]) -> bool:
    """Tell whether they are most of the stored floats. A later tool may have added others."""
    if not any(is_weight(x) or any(map(is_layer, x.consumers())) for x in listed):
        return False
    results = (x.outputs[0] for x in model.graph.all_nodes() if x.op_type == "Constant")
    tensors = {x: ir.convenience.get_const_tensor(x) for x in (*constants_of(model), *results)}
    sizes = {x: t.size for x, t in tensors.items() if t is not None and t.size > 1}
    sizes = {x: size for x, size in sizes.items() if x.dtype is None or is_float(x)}
    own = [sizes[value] for value in listed if value in sizes]
    return 2 * len(own) > len(sizes) and 2 * sum(own) > sum(sizes.values())
