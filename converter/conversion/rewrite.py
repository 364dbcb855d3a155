"""Carrying out a plan."""

import onnx_ir as ir

from onnxq.conversion.fitting.weights import Fitted
from onnxq.conversion.planning.activations import SKIP_STEP
from onnxq.passes.condition.shift_biases import ShiftBiases
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.plan import Plan
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.quantize_biases import QuantizeBiases
from onnxq.passes.lower.shape_biases import ShapeBiases
from onnxq.passes.quantize.cast_floats import CastFloats
from onnxq.passes.quantize.quantize_activations import QuantizeActivations
from onnxq.passes.quantize.quantize_embeddings import QuantizeEmbeddings
from onnxq.passes.quantize.quantize_weights import QuantizeWeights
from onnxq.targets.target import TARGETS


def rewrite(prepared: ir.Model, plan: Plan, fitted: Fitted) -> ir.Model:
    """Return the converted model. `prepared` stays as it is, so that a plan can be revised."""
    model, target = prepared.clone(), TARGETS[plan.target]
    half = FLOAT_TYPES[plan.half_type].onnx_type
    run_passes(
        model,
        ShiftBiases(fitted.bias_shifts),
        QuantizeEmbeddings(plan.embeddings),
        QuantizeActivations(plan, plan.steps.get(SKIP_STEP, ())),
        QuantizeWeights(fitted.weights),
        *([QuantizeBiases()] if target.has_int32_biases else []),
        ShapeBiases(plan.steps.get("bias_shaping", ())),
        CastFloats(plan.half_nodes, half, plan.float32, casts_scales=target.has_half_scales),
        # For every target: its file is verified, compared and scored on ONNX Runtime.
        GuardFusions(),
    )
    return model
