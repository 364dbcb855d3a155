"""What a target would refuse, or answer wrongly."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnxq.analysis.inspection.storage import type_name
from onnxq.analysis.precisions import precision_of
from onnxq.passes.core.graph import inputs_of, is_op, opset_of
from onnxq.passes.core.layers import INTEGER_LAYER_OPS, is_layer
from onnxq.passes.lower.hazards import hazards_at
from onnxq.targets.rules import Breach, any_conversion, reconversion
from onnxq.targets.target import Target

Finding = tuple[ir.Node | None, Breach]

# ONNX does not define these, yet runtimes have them in its domain.
_UNLISTED_OPS = (
    *("Affine", "Crop", "ImageScaler", "ParametricSoftplus", "ScaledTanh"),
    "SimplifiedLayerNormalization",
)
_QUANTIZED_PREFIXES = (*INTEGER_LAYER_OPS, "DynamicQuantize", "QLinear")


def findings(source: ir.Model, flat: ir.Model, target: Target) -> Iterator[Finding]:
    """Yield what the target does not support, and then what its own rules find.

    `flat` is the named copy of `source`: inlined, and at an opset that ONNX Runtime knows.
    """
    yield from ((None, Breach(text)) for text in _opset(opset_of(source), opset_of(flat), target))
    for node in flat.graph.all_nodes():
        for check in (_operator, _types, _blocks):
            yield from ((node, Breach(text)) for text in check(node, target))
    yield from ((None, breach) for rule in target.rules.files for breach in rule(source))
    for node in flat.graph.all_nodes():
        yield from ((node, breach) for breach in _breaches(node, flat, target))
    yield from (found for rule in target.rules.graphs for found in rule(flat))


def _opset(opset: int, runnable: int, target: Target) -> Iterator[str]:
    rest = f"and this is {opset}. {any_conversion(target.name)}"
    if not target.backend.is_emulation and opset > runnable:
        yield f"{target.title} runs up to opset {runnable}, {rest}"
    if opset and opset not in (opsets := target.support.opsets):
        yield f"{target.title} takes opsets {opsets[0]} to {opsets[-1]}, {rest}"


def _operator(node: ir.Node, target: Target) -> Iterator[str]:
    if node.domain:
        known = target.support.domains.get(node.domain, frozenset())
        is_missing = known is not None and node.op_type not in known
    else:
        is_defined = onnx.defs.has(node.op_type) or node.op_type in _UNLISTED_OPS
        is_missing = node.op_type in target.support.refused_ops or not is_defined
    if is_missing:
        remedy = "Replace it in the exporter, or supply it as a custom operator."
        if node.op_type.startswith(_QUANTIZED_PREFIXES):
            remedy = reconversion(target.name)
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        yield f"{target.title} has no operator {name}. {remedy}"


def _breaches(node: ir.Node, flat: ir.Model, target: Target) -> Iterator[Breach]:
    yield from (breach for rule in target.rules.nodes for breach in rule(node))
    # Reading a layer's precision is what takes the time in a large graph.
    if is_layer(node) and (target.support.refused_precisions or target.rules.layers):
        if (precision := precision_of(node)) in target.support.refused_precisions:
            remedy = "Choose another precision or target."
            yield Breach(f"{target.title} has no {precision} layers. {remedy}")
        yield from (breach for rule in target.rules.layers for breach in rule(node, precision))
    for hazard in hazards_at(node, flat) if target.rules.has_ort_optimizer else ():
        if fault := hazard.fault():
            text = f"ONNX Runtime's optimizer {fault.text}. {reconversion(target.name)}"
            yield Breach(text, "wrong" if fault.is_silent else "refused")


def _types(node: ir.Node, target: Target) -> Iterator[str]:
    for dtype in dict.fromkeys(value.dtype for value in (*inputs_of(node), *node.outputs)):
        if dtype is not None and dtype in target.support.refused_types:
            is_narrow = node.op_type.endswith("uantizeLinear")
            remedy = reconversion(target.name) if is_narrow else "Export the model without it."
            yield f"{target.title} has no type {type_name(dtype)}. {remedy}"


def _blocks(node: ir.Node, target: Target) -> Iterator[str]:
    if not is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return
    source, _, *_ = inputs_of(node)  # A node without its scale is malformed.
    block, axis = node.attributes.get_int("block_size", 0), node.attributes.get_int("axis", 1)
    shape = source.shape or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    if target.support.needs_whole_blocks and block and isinstance(size, int) and size % block:
        fault = "needs a block size that divides the weight"
        yield f"{target.title} {fault}. {reconversion(target.name)}"
