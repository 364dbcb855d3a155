"""Raising a model's opset as far as a number format needs, and lowering it for an old runtime."""

from collections.abc import Sequence

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import input_at, is_op, name_of, opset_of
from onnxq.passes.core.map_types import from_proto
from onnxq.passes.core.metadata import copy_descriptions
from onnxq.passes.core.protos import skeleton, weights_of
from onnxq.passes.core.schemas import definition_version
from onnxq.passes.simplify.spell_for_opset import SpellForOpset
from onnxq.runtime.named import infer_afresh
from onnxq.runtime.tracer import FIRST_UNBATCHED_SCAN

OLDEST_OPSET = 7
_FIRST_OPSET_WITH_RESIZE_MODES = 11
_FIRST_OPSET_WITH_CHANNEL_GAINS = 21
# The converter has no way down for these. Once respelled, they need none from this opset on.
_RESPELLED_OPS, _FIRST_OPSET_OF_RESPELLED = ("Shape", "Split"), 13
_HIDING_DOMAIN = "onnxq.hidden"


def with_opset(model: ir.Model, opset: int, label: str) -> ir.Model:
    """Return `model`, or a successor that shares its weights, with at least this opset."""
    own = opset_of(model)
    if own < opset:
        if _changed_ops(model, opset):
            failure = f"{label} has opset {own}, this precision needs {opset}, and ONNX cannot"
            model = _converted(
                model, opset, failure, f"Export the model with opset {opset} or newer"
            )
        model.opset_imports[""] = opset
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    return model


def within_opset(model: ir.Model, opset: int, label: str) -> ir.Model:
    """Return `model`, or a successor that shares its weights, with at most this opset."""
    if (own := opset_of(model)) <= opset:
        return model
    if _changed_ops(model, opset):
        run_passes(model, SpellForOpset(opset))
        failure = f"{label} has opset {own}, --max-opset is {opset}, and ONNX cannot"
        remedy = f"Export the model with opset {opset}, or raise --max-opset"
        model = _converted(model, opset, failure, remedy)
        infer_afresh(model)
    model.opset_imports[""] = opset
    return model


def _changed_ops(model: ir.Model, opset: int) -> set[str]:
    own, op_types = opset_of(model), {n.op_type for n in model.graph.all_nodes() if not n.domain}
    return {op for op in op_types if definition_version(op, own) != definition_version(op, opset)}


def _convert_proto(model: ir.Model, opset: int) -> onnx.ModelProto:
    proto = skeleton(model)
    hidden: Sequence[str] = ()
    if opset < opset_of(model):
        # An operator that the opset lacks may be defined in terms of those that it has.
        while lacking := _lacking(proto, opset):
            proto = onnx.inliner.inline_selected_functions(
                onnx.shape_inference.infer_shapes(proto), lacking, inline_schema_functions=True
            )
            if _lacking(proto, opset) == lacking:
                raise RuntimeError(f"it has no {lacking[0][1]}")
        hidden = _RESPELLED_OPS if opset >= _FIRST_OPSET_OF_RESPELLED else ()
    for node in (n for n in nodes_and_graphs(proto)[0] if not n.domain and n.op_type in hidden):
        node.domain = _HIDING_DOMAIN
    proto.opset_import.add(domain=_HIDING_DOMAIN, version=1)
    proto = onnx.version_converter.convert_version(proto, opset)
    for node in (node for node in nodes_and_graphs(proto)[0] if node.domain == _HIDING_DOMAIN):
        node.domain = ""
    return proto


def _lacking(proto: onnx.ModelProto, opset: int) -> list[tuple[str, str]]:
    op_types = {node.op_type for node in nodes_and_graphs(proto)[0] if not node.domain}
    return [("", op) for op in sorted(op_types) if definition_version(op, opset) is None]


def _converted(model: ir.Model, opset: int, failure: str, remedy: str) -> ir.Model:
    def refusal(reason: str) -> OnnxqError:
        return OnnxqError(f"{failure} convert it: {reason}. {remedy}.")

    if reason := _obstacle(model, opset):
        raise refusal(reason)
    try:
        result = from_proto(_convert_proto(model, opset))
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise refusal(str(error).rpartition("failed: ")[2].strip().rstrip(".")) from error
    del result.opset_imports[_HIDING_DOMAIN]
    weights = {value.name: tensor for value, tensor in weights_of(model)}
    for value, _ in weights_of(result):
        value.const_value = weights.get(value.name, value.const_value)
    # The converter drops the metadata, and refines the declared shapes.
    copy_descriptions(model, result)
    old_ends, new_ends = ([*m.graph.inputs, *m.graph.outputs] for m in (model, result))
    for old, new in zip(old_ends, new_ends, strict=True):
        new.type, new.shape = old.type, old.shape
    for node in result.graph.all_nodes():
        node.name = node.name or f"{name_of(node.outputs[0])}/{node.op_type}"
        if is_op(node, "Resize") and opset_of(model) < _FIRST_OPSET_WITH_RESIZE_MODES:
            # The converter leaves the new defaults, which sample between the old positions.
            node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
            node.attributes.add(ir.AttrString("nearest_mode", _old_rounding(node)))
    return result


def _obstacle(model: ir.Model, opset: int) -> str | None:
    """Name a node whose meaning the converter would change without a word."""
    own = opset_of(model)
    low, high = sorted((own, opset))
    for node in model.graph.all_nodes():
        if is_op(node, "GroupNormalization") and low < _FIRST_OPSET_WITH_CHANNEL_GAINS <= high:
            return f"the GroupNormalization {node.name} has a gain for each group in one of them"
        if is_op(node, "Resize") and own < _FIRST_OPSET_WITH_RESIZE_MODES:
            scales = _scales(node, 1)
            is_nearest = node.attributes.get_string("mode", "nearest") == "nearest"
            if is_nearest and min(scales) < 1 < max(scales):
                return f"the Resize {node.name} rounds up and down on different axes"
        if is_op(node, "Scan") and low < FIRST_UNBATCHED_SCAN <= high:
            return f"the Scan {node.name} has a batch axis, which later opsets dropped"
    return None


def _old_rounding(resize: ir.Node) -> str:
    """Before the rounding had a name, ONNX Runtime rounded up on the axes that it shrank."""
    return "ceil" if min(_scales(resize, 2)) < 1 else "floor"


def _scales(resize: ir.Node, index: int) -> list[float]:
    value = input_at(resize, index)
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return [1.0] if tensor is None else [1.0, *tensor.numpy().ravel()]
