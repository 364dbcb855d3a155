"""Sensitivity: the noise that each part of a model, quantized alone, makes at the outputs.

Rewriting and loading a model takes far longer than running a few samples. So one model holds each
part twice, and its inputs switch the parts on.
"""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.ranking import GROUPS, SPLITS, noise_of_each
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.revision import fall_back_parts, quantized_layers, quantized_parts
from onnxq.conversion.rewrite import quantizing_passes
from onnxq.conversion.verification.verify import LABEL
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.layers import kernel_output, layers_of
from onnxq.passes.core.plan import ActivationPlan, LayerPlan, Reason
from onnxq.passes.quantize.add_switches import AddSwitches

# A noise is known well enough from this many values of the outputs.
_TELLING_VALUES, _MOST_SAMPLES = 2000, 16


def ranking_samples(scorers: Scorers, fewest: int) -> Scorer:
    count = math.ceil(_TELLING_VALUES / (scorers.held_out.values_of_a_batch or 1))
    return scorers.for_ranking(min(max(count, fewest), _MOST_SAMPLES))


def plain_noise(score: Score) -> float:
    """Return the noise that SQNR counts."""
    return sum(10 ** (-error.rank / 10) for error in score.outputs.values())


def sensitivities(
    candidate: Candidate,
    parts: Sequence[str],
    scorer: Scorer,
    noise_of: Callable[[Score], float] = lambda score: score.noise,
    probes: tuple[int, int] = (GROUPS, SPLITS),
    *,
    of_weights: bool = True,
) -> dict[str, float]:
    """Return the noise of each of `parts` on the samples of `scorer`.

    Where a layer that falls back keeps its quantized weight, that noise is not to be won.
    """
    model, switches = _switchable(candidate, parts, of_weights and candidate.scheme.has_floats)
    session = scorer.runtime.open_as_written(model, LABEL)

    def probe(chosen: list[str]) -> float:
        feed = {switch: np.array(part in chosen) for part, switch in switches.items()}
        return noise_of(scorer.score_in(session.with_inputs(feed)))

    return noise_of_each(parts, probe, *probes)


def _switchable(
    candidate: Candidate, parts: Sequence[str], of_weights: bool
) -> tuple[ir.Model, dict[str, str]]:
    model, whole, plan = candidate.draft.model.clone(), candidate.plan, deepcopy(candidate.plan)
    fall_back_parts(plan, set(quantized_parts(plan, "fp32")) - set(parts), "fp32", Reason("", ""))
    layers = quantized_layers(model, plan)
    results = {layer.output: name_of(kernel_output(layer.node)) for layer in layers}
    weights = dict.fromkeys(name for name in parts if name in plan.other_weights)
    run_passes(model, switching := AddSwitches([x for x in parts if x not in weights], weights))

    activations: dict[str, ActivationPlan] = {}
    for name in (name_of(value) for layer in layers for value in layer.inputs):
        activations[name] = replace(whole.activations[name], is_kernel_output=False)
    # Rounding before a Relu, on the grid of its result, comes to the same as rounding after it.
    for value, name in results.items():
        if (activation := whole.activations.get(name)) and activation.is_kernel_output:
            activations[name_of(value)] = activation
    plan.activations, plan.integer_nodes, plan.residual_adds = activations, [], []
    plan.half_nodes = [name for name, x in plan.layers.items() if x.precision == plan.half_type]
    for name in layers_of(model).keys() - plan.layers.keys():
        plan.layers[name] = LayerPlan(name, name, "", "fp32")
    fitted = candidate.fitted.of({*parts} if of_weights else ())
    run_passes(model, *quantizing_passes(plan, fitted))
    return model, switching.switches
