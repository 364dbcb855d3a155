"""Models that load, but that must not be converted."""

import shlex
from collections.abc import Sequence

import onnx_ir as ir

from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.preparation.opsets import OLDEST_OPSET
from onnxq.conversion.preparation.prepare import prepare
from onnxq.data.inputs import InputSpec
from onnxq.passes.core.errors import OnnxqError, some_of
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.graph import maker_at, name_of, opset_of
from onnxq.passes.core.layers import INTEGER_LAYER_OPS, is_layer
from onnxq.passes.core.metadata import read_record
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime

_USUAL_SIDE, _USUAL_LENGTH = 224, 128
_REMEDY = "Rounding twice adds up the errors: convert the float original instead."


def admit(model: ir.Model, label: str) -> None:
    """Refuse a model that is too old to run, or that is quantized already."""
    if 0 < opset_of(model) < OLDEST_OPSET:
        raise OnnxqError(
            f"{label} has opset {opset_of(model)}, and the oldest supported is {OLDEST_OPSET}. "
            "Raise it with onnx.version_converter, or export the model again."
        )
    if (record := read_record(model, label)) and record.precision not in FLOAT_TYPES:
        raise OnnxqError(f"{label} is already converted to {record.precision}. {_REMEDY}")
    nodes = list(model.graph.all_nodes())
    if quantized := next(filter(_is_quantized, nodes), None):
        raise OnnxqError(
            f"{label} is already quantized, as its {quantized.op_type} "
            f"{quantized.name or quantized.outputs[0].name!r} shows. {_REMEDY}"
        )


def admit_to_target(
    original: Named, label: str, inputs: Sequence[InputSpec], scheme: Scheme, runtime: Runtime
) -> None:
    """Refuse a model of which the target would leave any node to the CPU."""
    target, free = scheme.target, [x for x in inputs if None in (x.shape or ())]
    if target.preparation.needs_static_shapes and free:
        raise OnnxqError(
            f"{target.title} (--target {target.name}) needs static shapes, and {label} takes "
            f"{', '.join(f'{x.name!r} as {x}' for x in free)}. Pass the sizes that you will "
            f"feed, such as {' '.join(map(_shape_flag, free))}"
        )
    if not (refusal := target.preparation.refusal):
        return
    prepared = prepare(original, scheme.opset, runtime, label, scheme.precision, target.preparation)
    causes: dict[str, list[str]] = {}
    for node in prepared.model.graph:
        if cause := refusal(node):
            causes.setdefault(cause, []).append(name_of(node))
    if causes:
        listed = "; ".join(f"{cause} ({some_of(names)})" for cause, names in causes.items())
        raise OnnxqError(
            f"{label} cannot run wholly on --target {target.name}: {listed}. Cut those nodes off "
            "with --inputs or --outputs and run them apart, or replace them in the exporter."
        )


def _shape_flag(spec: InputSpec) -> str:
    """Suggest one sample, of a usual size."""
    usual = _USUAL_SIDE if spec.channel_axis is not None else _USUAL_LENGTH
    sizes = [
        size if size is not None else 1 if axis == spec.batch_axis else usual
        for axis, size in enumerate(spec.shape or ())
    ]
    return f"--shape {shlex.quote(f'{spec.name}=' + ','.join(map(str, sizes)))}"


def _is_quantized(node: ir.Node) -> bool:
    if is_layer(node):
        return maker_at(node, 1, "DequantizeLinear") is not None
    return node.op_type in INTEGER_LAYER_OPS
