"""The format of each layer and embedding table."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.conversion.draft import Draft
from onnxq.conversion.planning.revision import promote
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.planning.whole_numbers import whole_number_outputs
from onnxq.conversion.steps.selection import excluded_nodes
from onnxq.passes.core.attention import attention_products
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import (
    MOVING_OPS,
    array_of,
    inputs_of,
    is_constant,
    is_float32,
    is_op,
    maker_of,
    name_of,
    nodes_by_name,
    operand,
    shape_of,
    source_past,
)
from onnxq.passes.core.layers import Layer, is_layer, layers_of
from onnxq.passes.core.plan import LayerPlan, Plan, Reason
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.weights import is_computed_weight
from onnxq.targets.shapes import fitting_block_size

_UNCALIBRATED = Reason(
    "accuracy", "an output layer over the vocabulary needs --data to bear 4 bits"
)
_WHOLE_NUMBERS = "it returns whole numbers, which 8 bits would blur"
_SMALLEST_TABLE = 2**16
_NARROWEST_TABLE = 16
# Larger entries in many rows are masks or indices. A learned table, such as T5's, may have a few.
_LARGEST_ENTRY, _TAME_ROWS_SHARE = 256, 0.99


def place_layers(draft: Draft) -> None:
    """Give every layer that can take it the precision that was asked for."""
    model, plan, scheme = draft.model, draft.plan, draft.scheme
    excluded = draft.excluded = draft.excluded | excluded_nodes(draft.original, scheme)
    layers = layers_of(model)
    has_weights = any(layer.weight for layer in layers.values())
    in_float = attention_products(model) if has_weights and not scheme.quantizes_attention else ()
    for name, layer in layers.items():
        alias = draft.original.aliases.get(name, name)
        entry = plan.layers[name] = LayerPlan(name, alias, layer.node.op_type, plan.precision)
        entry.quantizes_inputs = scheme.activation_format is not None
        if layer.weight is not None:
            entry.weight_format, entry.block_size = scheme.weight_format, _block_size(layer, scheme)
        obstacle = _obstacle(layer, scheme, layer.node in in_float)
        if obstacle and name not in excluded and (other := _next_best(layer, scheme)):
            entry.change_to(other.precision.name, Reason("unsupported", obstacle))
            entry.weight_format, entry.block_size = other.weight_format, other.block_size
        elif obstacle:
            entry.change_to(scheme.wider, Reason("unsupported", excluded.get(name, obstacle)))
        elif name in excluded:
            entry.change_to(scheme.wider, Reason("excluded", excluded[name]))
    between = nodes_by_name(model).keys() - layers.keys()
    plan.skipped = {name: excluded[name] for name in sorted(between & excluded.keys())}
    if not scheme.is_cast and scheme.steps.embeddings and scheme.target.support.has_int8_lookups:
        lookups, ties = [n for n in model.graph.all_nodes() if n.name not in excluded], draft.ties
        if scheme.precision.is_float8:  # A table that is tied to a layer shares its float8.
            tied = {ties[x.weight].source for x in layers.values() if x.weight in ties}
            tables = {value for value, tie in ties.items() if tie.source in tied}
            lookups = [node for node in lookups if tables.isdisjoint(inputs_of(node))]
        plan.embeddings = [name_of(n) for n in lookups if _is_embedding(n, plan, excluded)]


def promote_vocabulary(draft: Draft) -> None:
    for entry in (draft.plan.layers[layer.name] for layer in vocabulary_layers(draft.model)):
        if entry.block_size:
            promote(entry, _UNCALIBRATED)


def exclude_optional_weights(draft: Draft) -> None:
    """ONNX Runtime's integer product of empty operands, as of an absent adapter, is not zero."""
    for name, layer in layers_of(draft.model).items():
        sources = (source_past(value, "Cast", *MOVING_OPS) for value in layer.inputs)
        if layer.weight is None and any(x.name in draft.observer.defaults for x in sources):
            draft.excluded[name] = "an optional input stands in for its weight"


def promote_whole_numbers(draft: Draft) -> None:
    """Where every tensor is quantized, a table with class numbers needs the widest format."""
    plan, values = draft.plan, whole_number_outputs(draft.model)
    if plan.precision != plan.fallback:
        makers = (name_of(maker_of(value)) for value in values)
        plan.skipped = dict.fromkeys(sorted(makers), _WHOLE_NUMBERS) | plan.skipped


def vocabulary_layers(model: ir.Model) -> list[Layer]:
    """Return the products that have an output for each row of a large table of look-ups."""
    tables = (operand(node, 0) for node in model.graph.all_nodes() if is_op(node, "Gather"))
    shapes = (shape_of(table) for table in tables if is_constant(table) and is_float32(table))
    rows = {shape[0] for shape in shapes if len(shape) == 2 and shape[0] > 4 * shape[1]}
    products = (x for x in layers_of(model).values() if x.is_product and x.is_linear_map)
    return [layer for layer in products if layer.output_channels in rows]


def _obstacle(layer: Layer, scheme: Scheme, is_float_attention: bool) -> str:
    own = FLOAT_TYPES[scheme.precision.name].onnx_type if scheme.is_cast else None
    if (dtype := operand(layer.node, 1).dtype) not in (None, ir.DataType.FLOAT, own):
        return f"its operands are {dtype.name.lower()}, not float32"
    if scheme.is_cast:
        return ""
    if layer.weight is not None:
        weight = array_of(layer.weight)
        if not (weight.size and np.isfinite([weight.min(), weight.max()]).all()):
            return "its weight is empty or not finite"
        if scheme.precision.is_float4 and not (layer.is_product and layer.is_linear_map):
            return f"only a product with a stored matrix takes {scheme.weight_format}"
        if scheme.block_size and not _block_size(layer, scheme):
            return f"its weight does not divide into blocks that {scheme.target.title} takes"
    elif is_computed_weight(operand(layer.node, 1)):
        return "it reads part of a weight that others read too, which is stored narrow once"
    elif scheme.activation_format is None or scheme.precision.is_float4:
        return "it has no stored weight on the right"
    elif is_float_attention:
        return "it is an attention product, which has no weight to shrink"
    # A later step may yet leave a layer with only its weight quantized.
    later = scheme.precision.alternatives[:1] if layer.weight and scheme.activation_format else []
    names = [scheme.precision.name, *later]
    return next(filter(None, (scheme.target.obstacle(layer.node, name) for name in names)), "")


def _next_best(layer: Layer, scheme: Scheme) -> Scheme | None:
    """Four-bit floats suit few layers. The others take a weight-only format that runs well."""
    for name in scheme.precision.alternatives if scheme.precision.is_float4 else ():
        own = PRECISIONS[name]
        other = replace(
            scheme,
            precision=own,
            block_size=own.block_size,
            weight_format=own.weights,
            activation_format=None,
        )
        if name not in scheme.target.kernels.slow_precisions and not _obstacle(layer, other, False):
            return other
    return None


def _block_size(layer: Layer, scheme: Scheme) -> int | None:
    size, support = scheme.block_size, scheme.target.support
    return size and fitting_block_size(layer, size, support, scheme.weight_format)


def _is_embedding(node: ir.Node, plan: Plan, excluded: Mapping[str, str]) -> bool:
    def is_lookup(reader: ir.Node) -> bool:
        return is_op(reader, "Gather") and reader.attributes.get_int("axis", 0) == 0

    def drops_table(reader: ir.Node, index: int) -> bool:
        if is_layer(reader):
            return index == 1 and plan.layers[name_of(reader)].weight_format is not None
        return is_lookup(reader) and reader.name not in excluded

    if not is_lookup(node) or not is_constant(table := operand(node, 0)) or not is_float32(table):
        return False
    shape = shape_of(table)
    if len(shape) != 2 or shape[1] < _NARROWEST_TABLE or math.prod(shape) < _SMALLEST_TABLE:
        return False
    rows = array_of(table)
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    is_tame = np.isfinite(peaks).all() and np.mean(peaks <= _LARGEST_ENTRY) >= _TAME_ROWS_SHARE
    return bool(is_tame) and all(drops_table(*use) for use in table.uses())
