"""Checking range search on the model's outputs.

The search weighs a tensor's clipping against its rounding as if both were noise. But rounding
averages out in the next layer's sums, while clipping errs to one side, and on the rare large
values that a detector looks for. How much dearer that makes it depends on the model.
"""

import math

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.sensitivity import plain_noise
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.conversion.verification.verify import verify

# The last clips nothing, as `--no-range-search` does.
_DEARER_COSTS = (2, math.inf)


def best_clipping(quantizer: Quantizer, quantized: Quantized, scorer: Scorer) -> Quantized:
    """Clip less for as long as the outputs gain. A `--loss` that the user chose is kept to."""
    scheme, plan = quantizer.scheme, quantized.plan
    is_free = scheme.is_integer and scheme.config.loss is None and not scheme.is_first_release
    measured = sum(rounding.is_dynamic for rounding in plan.activations.values())
    if not is_free or len(plan.steps.get("range_search", ())) <= measured:
        return quantized
    judge = scorer.on(quantizer.samples.for_trials())
    least = plain_noise(verify(quantized.model, judge))
    for cost in _DEARER_COSTS:
        rival = quantizer.with_clipping_cost(quantized, cost)
        if (noise := plain_noise(verify(rival.model, judge))) > least:
            break
        quantized, least = rival, noise
    return quantized
