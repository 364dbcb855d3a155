"""What a target would refuse, or answer wrongly."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnxq.analysis.inspection.storage import type_name
from onnxq.analysis.kernels import is_fixed
from onnxq.analysis.precisions import precision_of
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import (
    inputs_of,
    is_op,
    operand,
    opset_of,
    static_shape,
)
from onnxq.passes.core.layers import INTEGER_LAYER_OPS, is_layer
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.hazards import hazards_at
from onnxq.targets.shapes import is_padded_matrix
from onnxq.targets.target import Breach, Target

Finding = tuple[ir.Node | None, str]

_T = ir.DataType
# ONNX does not define these, yet runtimes have them in its domain.
_UNLISTED_OPS = (
    *("Affine", "Crop", "ImageScaler", "ParametricSoftplus", "ScaledTanh"),
    "SimplifiedLayerNormalization",
)
_QUANTIZED_PREFIXES = (*INTEGER_LAYER_OPS, "DynamicQuantize", "QLinear")


def refusals(source: ir.Model, flat: ir.Model, target: Target) -> Iterator[Finding]:
    """`flat` is the named copy of `source`: inlined, and at an opset that ONNX Runtime knows."""
    remedy = f"Any conversion mends that, even --precision fp32 --target {target.name}."
    if target.is_onnx_runtime and opset_of(source) > opset_of(flat):
        limit = f"{target.title} runs up to opset {opset_of(flat)}"
        yield None, f"{limit}, and this is {opset_of(source)}. {remedy}"
    if opset_of(source) and opset_of(source) not in (opsets := target.opsets):
        limit = f"{target.title} takes opsets {opsets[0]} to {opsets[-1]}"
        yield None, f"{limit}, and this is {opset_of(source)}. {remedy}"
    calls = (node.op_identifier() in source.functions for node in source.graph.all_nodes())
    if source.functions and not target.has_functions and any(calls):
        yield None, f"{target.title} does not read a model's own functions. {remedy}"
    checks = [_operator, _types, _rounding]
    # Reading a layer's precision is what takes the time in a large graph.
    checks += [_layer] if target.refused_precisions or not target.has_padded_matrices else []
    for node in flat.graph.all_nodes():
        for check in checks:
            for message in check(node, target):
                yield node, message


def breaches(flat: ir.Model, target: Target) -> Iterator[tuple[ir.Node, Breach]]:
    """Yield what the target's own rules find, and what it gets wrong."""
    for node in flat.graph.all_nodes():
        yield from ((node, breach) for rule in target.rules for breach in rule(node))
        if target.needs_even_blocks and _has_odd_blocks(node):
            text = f"{target.title} misreads int4 in blocks of an odd size. {reconversion(target)}"
            yield node, Breach(text, "wrong")
        for hazard in hazards_at(node, flat) if target.has_ort_optimizer else ():
            if fault := hazard.fault():
                text = f"ONNX Runtime's optimizer {fault.text}. {reconversion(target)}"
                yield node, Breach(text, "wrong" if fault.is_silent else "refused")
    yield from (found for rule in target.graph_rules for found in rule(flat))


def findings(
    source: ir.Model, flat: ir.Model, target: Target
) -> Iterator[tuple[ir.Node | None, Breach]]:
    """Yield the refusals, and then the breaches."""
    yield from ((node, Breach(text)) for node, text in refusals(source, flat, target))
    yield from ((None, breach) for rule in target.file_rules for breach in rule(source))
    yield from breaches(flat, target)


def reconversion(target: Target) -> str:
    return f"Convert the float32 original with --target {target.name}."


def _operator(node: ir.Node, target: Target) -> Iterator[str]:
    if node.domain:
        known = target.domains.get(node.domain, frozenset())
        is_missing = known is not None and node.op_type not in known
    else:
        is_defined = onnx.defs.has(node.op_type) or node.op_type in _UNLISTED_OPS
        is_missing = node.op_type in target.refused_ops or not is_defined
    if is_missing:
        remedy = "Replace it in the exporter, or supply it as a custom operator."
        if node.op_type.startswith(_QUANTIZED_PREFIXES):
            remedy = reconversion(target)
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        yield f"{target.title} has no operator {name}. {remedy}"


def _layer(node: ir.Node, target: Target) -> Iterator[str]:
    if not is_layer(node):
        return
    if (precision := precision_of(node)) in target.refused_precisions:
        yield f"{target.title} has no {precision} layers. Choose another precision or target."
    # Integer kernels take such a weight. What fails is the kernel that widens it as it runs.
    is_widened = precision not in (*INTEGER_PRECISIONS, *FLOAT_TYPES) and is_fixed(operand(node, 1))
    if is_widened and not target.has_padded_matrices and is_padded_matrix(node):
        shape = "a narrow weight of the shape [1,1,K,N]"
        yield f"{target.title} fails on {shape}. {reconversion(target)}"


def _types(node: ir.Node, target: Target) -> Iterator[str]:
    for dtype in dict.fromkeys(value.dtype for value in (*inputs_of(node), *node.outputs)):
        if dtype is not None and dtype in target.refused_types:
            is_narrow = node.op_type.endswith("uantizeLinear")
            remedy = reconversion(target) if is_narrow else "Export the model without it."
            yield f"{target.title} has no type {type_name(dtype)}. {remedy}"
    is_lookup = is_op(node, "Gather", "Cast") and operand(node, 0).dtype == _T.INT8
    if is_lookup and not target.has_int8_lookups:
        yield f"{target.title} has no Gather or Cast of int8. {reconversion(target)}"


def _rounding(node: ir.Node, target: Target) -> Iterator[str]:
    if not is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return
    source, _, *_ = inputs_of(node)  # A node without its scale is malformed.
    grid = (node.outputs[0] if is_op(node, "QuantizeLinear") else source).dtype
    faults = []
    if grid is not None and grid in target.refused_grids:
        faults.append(f"does not quantize to {type_name(grid)}")
    if target.needs_whole_blocks and _has_partial_block(node):
        faults.append("needs a block size that divides the weight")
    yield from (f"{target.title} {fault}. {reconversion(target)}" for fault in faults)


def _has_odd_blocks(node: ir.Node) -> bool:
    is_packed = is_op(node, "DequantizeLinear") and operand(node, 0).dtype in (_T.INT4, _T.UINT4)
    if not (is_packed and node.attributes.get_int("block_size", 0) % 2):
        return False
    scales, axis = static_shape(operand(node, 1)), node.attributes.get_int("axis", 1)
    return not scales or scales[axis] > 1


def _has_partial_block(node: ir.Node) -> bool:
    block, axis = node.attributes.get_int("block_size", 0), node.attributes.get_int("axis", 1)
    shape = operand(node, 0).shape or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return bool(block and isinstance(size, int) and size % block)
