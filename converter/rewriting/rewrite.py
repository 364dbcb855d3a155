"""Carrying out a plan."""

import onnx_ir as ir

from onnxq.fitting.weights import Fitted
from onnxq.passes.cast_floats import CastFloats
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.formats import FLOAT_TYPES
from onnxq.passes.core.plan import Plan
from onnxq.passes.guard_fusions import GuardFusions
from onnxq.passes.quantise_activations import QuantiseActivations
from onnxq.passes.quantise_biases import QuantiseBiases
from onnxq.passes.quantise_embeddings import QuantiseEmbeddings
from onnxq.passes.quantise_weights import QuantiseWeights
from onnxq.passes.shape_biases import ShapeBiases
from onnxq.passes.shift_biases import ShiftBiases
from onnxq.planning.activations import SKIP_STEP
from onnxq.planning.targets import TARGETS


def rewrite(prepared: ir.Model, plan: Plan, fitted: Fitted) -> ir.Model:
    """Return the converted model. `prepared` stays as it is, so that a plan can be revised."""
    model, target = prepared.clone(), TARGETS[plan.target]
    half = FLOAT_TYPES[plan.half_type].onnx_type
    run_passes(
        model,
        ShiftBiases(fitted.bias_shifts),
        QuantiseEmbeddings(plan.embeddings),
        QuantiseActivations(plan, plan.steps.get(SKIP_STEP, ())),
        QuantiseWeights(fitted.weights),
        *([QuantiseBiases()] if target.has_int32_biases else []),
        ShapeBiases(plan.steps.get("bias_shaping", ())),
        CastFloats(plan.half_nodes, half, plan.float32, narrows_scales=target.has_half_scales),
        # For every target: its file is verified, compared and scored on ONNX Runtime.
        GuardFusions(),
    )
    return model
