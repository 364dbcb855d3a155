"""Raising a model's opset as far as a number format needs, with ONNX's converter."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import input_at, is_op, name_of, opset_of
from onnxq.passes.core.map_types import from_proto
from onnxq.passes.core.metadata import copy_descriptions
from onnxq.passes.core.protos import infer_types, skeleton, weights_of
from onnxq.passes.core.schemas import definition_version
from onnxq.runtime.tracer import FIRST_UNBATCHED_SCAN

OLDEST_OPSET = 7
_FIRST_OPSET_WITH_RESIZE_MODES = 11
_FIRST_OPSET_WITH_CHANNEL_GAINS = 21


class ConversionError(RuntimeError):
    """Why a model cannot have another opset."""


def with_opset(model: ir.Model, opset: int, label: str) -> ir.Model:
    """Return `model`, or a successor that shares its weights, with at least this opset."""
    own = opset_of(model)
    if own < opset:
        if changed_ops(model, opset):
            failure = f"{label} has opset {own}, this precision needs {opset}, and ONNX cannot"
            with explaining(failure, f"Export the model with opset {opset} or newer"):
                require_no_obstacle(model, opset)
                model = converted(model, opset)
        model.opset_imports[""] = opset
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    return model


def changed_ops(model: ir.Model, opset: int) -> set[str]:
    own, op_types = opset_of(model), {n.op_type for n in model.graph.all_nodes() if not n.domain}
    return {op for op in op_types if definition_version(op, own) != definition_version(op, opset)}


@contextmanager
def explaining(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = str(error).rpartition("failed: ")[2].strip().rstrip(".")
        raise OnnxqError(f"{failure} convert it: {reason}. {remedy}.") from error


def converted(model: ir.Model, opset: int) -> ir.Model:
    result = successor(model, onnx.version_converter.convert_version(skeleton(model), opset))
    for node in result.graph.all_nodes():
        if is_op(node, "Resize") and opset_of(model) < _FIRST_OPSET_WITH_RESIZE_MODES:
            # The converter leaves the new defaults, which sample between the old positions.
            node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
            node.attributes.add(ir.AttrString("nearest_mode", _old_rounding(node)))
    return result


def decomposed(model: ir.Model, op_types: Collection[str]) -> ir.Model:
    """Return `model`, or a successor with these operators written as ONNX defines them."""
    # The other definitions use CastLike, whose own needs the types that they give.
    for op_type in sorted(op_types, key=lambda op: (op == "CastLike", op)):
        if any(is_op(node, op_type) for node in model.graph.all_nodes()):
            with suppress(RuntimeError):  # It stays where a type is unknown.
                infer_types(model := successor(model, _inlined(skeleton(model), op_type)))
    return model


def _inlined(proto: onnx.ModelProto, op_type: str) -> onnx.ModelProto:
    # The inliner looks for every type in the main graph.
    main, *inner = nodes_and_graphs(proto)[1]
    own = len(main.value_info)
    main.value_info.extend(x for g in inner for x in (*g.value_info, *g.input, *g.output))
    proto = onnx.inliner.inline_selected_functions(
        proto, [("", op_type)], inline_schema_functions=True
    )
    del proto.graph.value_info[own:]
    return proto


def successor(model: ir.Model, changed: onnx.ModelProto) -> ir.Model:
    """Return what one of ONNX's tools made of the model's skeleton, with its weights again."""
    result = from_proto(changed)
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
    return result


def require_no_obstacle(model: ir.Model, opset: int) -> None:
    """Refuse a node whose meaning the converter would change without a word."""
    own = opset_of(model)
    low, high = sorted((own, opset))
    for node in model.graph.all_nodes():
        subject = f"the {node.op_type} {node.name}"
        if is_op(node, "GroupNormalization") and low < _FIRST_OPSET_WITH_CHANNEL_GAINS <= high:
            raise ConversionError(f"{subject} has a gain for each group in one of them")
        if is_op(node, "Resize") and own < _FIRST_OPSET_WITH_RESIZE_MODES:
            scales = _scales(node, 1)
            is_nearest = node.attributes.get_string("mode", "nearest") == "nearest"
            if is_nearest and min(scales) < 1 < max(scales):
                raise ConversionError(f"{subject} rounds up and down on different axes")
        if is_op(node, "Scan") and low < FIRST_UNBATCHED_SCAN <= high:
            raise ConversionError(f"{subject} has a batch axis, which later opsets dropped")


def _old_rounding(resize: ir.Node) -> str:
    """Before the rounding had a name, ONNX Runtime rounded up on the axes that it shrank."""
    return "ceil" if min(_scales(resize, 2)) < 1 else "floor"


def _scales(resize: ir.Node, index: int) -> list[float]:
    value = input_at(resize, index)
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return [1.0] if tensor is None else [1.0, *tensor.numpy().ravel()]
