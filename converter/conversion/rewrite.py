"""Carrying out a plan: portable QDQ first, and then whatever the target needs."""

from collections.abc import Sequence
from contextlib import suppress

import onnx_ir as ir

from onnxq.conversion.fitting.weights import Fitted
from onnxq.conversion.preparation.opsets import with_opset
from onnxq.passes.condition.shift_biases import ShiftBiases
from onnxq.passes.core.editor import Pass, run_passes
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.metadata import Record, Rescaling, lowered_forms, write_record
from onnxq.passes.core.plan import Plan
from onnxq.passes.quantize.cast_ends import CastEnds
from onnxq.passes.quantize.cast_floats import CastFloats
from onnxq.passes.quantize.narrow_constants import NarrowConstants
from onnxq.passes.quantize.quantize_activations import QuantizeActivations
from onnxq.passes.quantize.quantize_embeddings import QuantizeEmbeddings
from onnxq.passes.quantize.quantize_weights import QuantizeWeights
from onnxq.passes.quantize.share_weights import ShareWeights
from onnxq.runtime.versions import declare_oldest_versions
from onnxq.targets.names import target_named

_END_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def rewrite(
    prepared: ir.Model, plan: Plan, fitted: Fitted, rescalings: Sequence[Rescaling]
) -> ir.Model:
    """Return the converted model. `prepared` stays as it is, so that a plan can be revised."""
    model, target = prepared.clone(), target_named(plan.target)
    if (opset := target.wanted_opset(model, plan)) <= (plan.max_opset or opset) and opset:
        with suppress(OnnxqError):
            model = with_opset(model, opset, "the model")
    passes = quantizing_passes(plan, fitted)
    if fitted.has_ties:
        passes.append(ShareWeights(transposes_int8=target.support.has_int8_lookups))
    if plan.io_type:
        wanted = FLOAT_TYPES[plan.io_type].onnx_type
        passes += (CastEnds(wanted, own) for own in _END_TYPES if own != wanted)
    run_passes(model, *passes, *target.lowering(plan))
    aliases = {name: layer.alias for name, layer in plan.layers.items()}
    declare_oldest_versions(model)
    forms, rotated = lowered_forms(model), plan.rotated_tensors
    record = Record(plan.precision, aliases, list(rescalings), plan.target, forms, rotated)
    write_record(model, record)
    return model


def quantizing_passes(plan: Plan, fitted: Fitted) -> list[Pass]:
    half, target = FLOAT_TYPES[plan.half_type].onnx_type, target_named(plan.target)
    return [
        ShiftBiases(fitted.bias_shifts),
        QuantizeEmbeddings(plan.embeddings, fitted.tables),
        QuantizeActivations(plan),
        QuantizeWeights(fitted.weights),
        NarrowConstants(fitted.others),
        CastFloats(
            plan.half_nodes,
            half,
            plan.float32,
            casts_scales=target.support.has_half_scales,
            casts_integer_scales=target.kernels.has_half_integer_kernels,
        ),
    ]
