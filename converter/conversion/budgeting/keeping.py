"""`--keep-fp16`: the layers that cost the outputs most stay in fp16."""

import math

import numpy as np

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.ranking import best_buys_first
from onnxq.conversion.budgeting.sensitivity import plain_noise, sensitivities
from onnxq.conversion.planning.layers import KEPT_REASON
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.weights import size_of
from onnxq.tasks.metrics import flattened

# `auto` may take this share of the arithmetic, and of the weights.
_MOST_KEPT = 0.1
# It takes no layer that makes less than this share of the noise that is left.
_LEAST_NOISE = 0.02
# A noise is known well enough from this many values of the outputs.
_TELLING_VALUES = 2000
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16


def keep_in_fp16(
    quantizer: Quantizer, quantized: Quantized, count: int | None, scorer: Scorer
) -> Quantized:
    """With no `count`, keep those that are worth it."""
    layers = [n for n, x in quantized.plan.layers.items() if x.weight_format or x.rounds_inputs]
    if quantizer.scheme.is_first_release:
        ranked = [x.name for x in quantizer.worst_layers(quantized.model) if x.name in layers]
        return quantizer.with_fallback(quantized, ranked[:count], "fp16", KEPT_REASON)
    values = sum(flattened(output).size for output in scorer.answers[0].values())
    samples = min(max(math.ceil(_TELLING_VALUES / (values or 1)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    few = scorer.on(quantizer.samples.for_trials(samples))
    noise = sensitivities(quantizer, quantized, layers, few, plain_noise)
    ranked = sorted(layers, key=noise.__getitem__, reverse=True)
    kept = _best_buys(noise, quantizer) if count is None else ranked[:count]
    return quantizer.with_fallback(quantized, kept, "fp16", KEPT_REASON)


def _best_buys(noise: dict[str, float], quantizer: Quantizer) -> list[str]:
    sizes, layers = quantizer.sizes, layers_of(quantizer.float_model)
    weights = {name: size_of(x.weight) if x.weight else 0 for name, x in layers.items()}
    totals = np.array([sizes.macs.total(), sum(weights.values())]).clip(1)
    shares = {name: np.array([sizes.macs[name], weights[name]]) / totals for name in noise}
    kept, spent, left = [], np.zeros(2), sum(noise.values())
    for name in best_buys_first(noise, {x: share.sum() or math.inf for x, share in shares.items()}):
        if noise[name] > _LEAST_NOISE * left and (spent + shares[name]).max() <= _MOST_KEPT:
            kept.append(name)
            spent, left = spent + shares[name], left - noise[name]
    return kept
