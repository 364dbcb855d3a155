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


def rewrite(prepared: ir.Model, plan: Plan, fitted: Fitted) -> ir.Model:
    """Return the converted model. `prepared` stays as it is, so that a plan can be revised."""
    model = prepared.clone()
    run_passes(
        model,
        ShiftBiases(fitted.bias_shifts),
        QuantiseEmbeddings(plan.embeddings),
        QuantiseActivations(plan),
        QuantiseWeights(fitted.weights),
        QuantiseBiases(),
        ShapeBiases(plan.steps.get("bias_shaping", ())),
        CastFloats(plan.half_nodes, FLOAT_TYPES[plan.half_type].onnx_type, keep=plan.float32),
        GuardFusions(),
    )
    return model
