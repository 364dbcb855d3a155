"""`--keep-fp16`: the layers that cost the outputs most stay in fp16."""

import numpy as np

from onnxq.conversion.budgeting.ranking import chosen_within
from onnxq.conversion.budgeting.sensitivity import plain_noise, ranking_samples, sensitivities
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.draft import Draft
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Reason
from onnxq.passes.core.weights import size_of

# `auto` may take this share of the arithmetic, and of the weights.
_MOST_KEPT = 0.1
# It takes no layer that makes less than this share of the noise that is left.
_LEAST_NOISE = 0.02
_FEWEST_SAMPLES = 2
_KEPT = Reason("kept", "--keep-fp16")


def keep_in_fp16(start: Candidate, scorers: Scorers) -> Candidate:
    """The layers that a saved plan has kept count too."""
    plan, wanted = start.plan, start.scheme.config.keep_fp16
    in_half = (x for x in plan.layers.values() if x.precision == "fp16")
    kept = sum(x.reason_code == _KEPT.code or plan.fallback != "fp16" for x in in_half)
    if kept >= (wanted if isinstance(wanted, int) else 1):
        return start
    layers = [name for name, x in plan.layers.items() if x.weight_format or x.quantizes_inputs]
    noise = sensitivities(start, layers, ranking_samples(scorers, _FEWEST_SAMPLES), plain_noise)
    if isinstance(wanted, int):
        chosen = sorted(layers, key=noise.__getitem__, reverse=True)[: wanted - kept]
    else:
        shares = _shares(start.draft)
        chosen = chosen_within(noise, shares, _MOST_KEPT, lambda left: _LEAST_NOISE * left)
    return start.with_fallback(chosen, "fp16", _KEPT)


def _shares(draft: Draft) -> dict[str, Array]:
    """Return each layer's share of the arithmetic, and of the weights."""
    layers, macs = layers_of(draft.model).items(), draft.sizes.macs
    costs = {
        name: np.array([macs[name], size_of(x.weight) if x.weight else 0]) for name, x in layers
    }
    totals = np.sum([*costs.values()], 0).clip(1)
    return {name: cost / totals for name, cost in costs.items()}
