"""From a converted model to training, and back."""

from copy import deepcopy
from dataclasses import replace

import onnx_ir as ir

from onnxq.conversion.candidate import Candidate
from onnxq.conversion.fitting.other_weights import as_dequantized
from onnxq.conversion.fitting.weights import Fitted
from onnxq.conversion.rewrite import rewrite
from onnxq.finetuning.network.network import Network
from onnxq.passes.condition.set_constants import SetConstants
from onnxq.passes.condition.shift_biases import ShiftBiases
from onnxq.passes.core.editor import run_passes


def trainable(start: Candidate) -> ir.Model:
    """Return the float model with its biases corrected, and other weights as they are stored."""
    model, fitted = start.draft.model.clone(), start.fitted
    run_passes(model, ShiftBiases(fitted.bias_shifts), SetConstants(as_dequantized(model, fitted)))
    return model


def trained(start: Candidate, network: Network) -> Candidate:
    """Return the model again, with what was learned in place of the fit."""
    model, plan = trainable(start), deepcopy(start.plan)
    run_passes(model, SetConstants(constants := network.learned_constants()))
    for name, learned in network.quantization.activations.items():
        plan.activations[name].scale = float(learned.scale.value())
        plan.activations[name].zero_point = int(learned.offset.round())
    others = {name: x for name, x in start.fitted.others.items() if name not in constants}
    fitted = Fitted(network.quantization.fitted_weights(), others=others)
    return replace(start, plan=plan, model=rewrite(model, plan, fitted, start.draft.rescalings))
