"""Checking the steps that are fitted to data, on samples that they have not seen.

A step is chosen by an estimate of the noise that it saves in one tensor or layer. Here the model
meets a rival without the step, and their outputs decide. The verdict has samples of its own.
"""

import logging
import math
from dataclasses import dataclass

import numpy as np

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.planning.scheme import CONDITIONING_STEPS, WEIGHT_STEPS
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.conversion.verification.verify import LABEL, verify
from onnxq.passes.core.graph import Array
from onnxq.runtime.session import is_large
from onnxq.tasks.metrics import flattened

logger = logging.getLogger("onnxq")

# The last clips nothing, as `--no-range-search` does.
_CLIPPING_COSTS = (2, math.inf)
_STANDARD_ERRORS = 2
_LEAST_NOISE = 1e-30


@dataclass(frozen=True)
class _Entry:
    quantizer: Quantizer
    quantized: Quantized
    noises: Array
    """By trial sample."""


def without_losing_steps(
    quantizer: Quantizer, quantized: Quantized, scorer: Scorer
) -> tuple[Quantizer, Quantized]:
    """Return the model without the steps that make it worse. The quantizer's scheme lacks them."""
    checks = _is_clipped, _is_conditioned, _is_fitted
    if quantizer.scheme.is_first_release or not any(x(quantizer, quantized) for x in checks):
        return quantizer, quantized
    trial = _Trial(scorer.on(quantizer.samples.unseen))
    best = trial.best_clipping(trial.enter(quantizer, quantized))
    best = trial.best_weights(trial.best_conditioning(best))
    return best.quantizer, best.quantized


def loss_db(noises: Array, rival: Array) -> float:
    """Return how much noisier a model is than its rival. The worst sample counts as all do."""
    return float(5 * np.log10(noises.sum() / rival.sum() * noises.max() / rival.max()))


def is_beyond_chance(noises: Array, rival: Array, values: int) -> bool:
    """Tell a loss that most samples show, or a larger one than luck gives to so many `values`.

    Where a sample has one value, as in a regression, the better model often errs more on it.
    """
    ratios = np.log(noises / rival)
    # Student's t over its own standard deviation, which is wide for few samples.
    is_usual = ratios.mean() * math.sqrt(max(len(ratios) - 3, 0)) > _STANDARD_ERRORS * ratios.std()
    # The logarithm of a sum of n squared errors has a variance of about 2 / n.
    luck_db = 10 / math.log(10) * math.sqrt(4 / max(values, 1))
    return loss_db(noises, rival) > (0 if is_usual else _STANDARD_ERRORS * luck_db)


class _Trial:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._values = sum(flattened(output).size for output in scorer.answers[0].values())

    def enter(self, quantizer: Quantizer, quantized: Quantized) -> _Entry:
        return _Entry(quantizer, quantized, _noises(verify(quantized.model, self._scorer)))

    def best_clipping(self, best: _Entry) -> _Entry:
        """Clip less for as long as the outputs gain, which is the safe side and needs no proof.

        Range search weighs clipping against rounding as if both were noise. But rounding averages
        out in the next layer's sums, while clipping errs to one side, and on the rare large values
        that a detector looks for.
        """
        quantizer = best.quantizer
        for cost in _CLIPPING_COSTS if _is_clipped(quantizer, best.quantized) else ():
            rival = self.enter(quantizer, quantizer.with_clipping_cost(best.quantized, cost))
            if loss_db(best.noises, rival.noises) < 0:
                break
            best = rival
        return best

    def best_conditioning(self, own: _Entry) -> _Entry:
        """The rival is a second conversion. It is made only if it wins with float weights."""
        if not _is_conditioned(own.quantizer, own.quantized):
            return own
        if not is_beyond_chance(own.noises, self._least_noises(own.quantizer), self._values):
            return own
        plain = own.quantizer.without_conditioning()
        return self._better(own, self.best_clipping(self.enter(plain, plain.run())))

    def best_weights(self, own: _Entry) -> _Entry:
        if not _is_fitted(own.quantizer, own.quantized):
            return own
        return self._better(own, self.enter(*own.quantizer.with_nearest_weights(own.quantized)))

    def _least_noises(self, quantizer: Quantizer) -> Array:
        """Return those that the activations alone make without conditioning."""
        model, scorer = quantizer.without_conditioning().run_on_activations(), self._scorer
        return _noises(scorer.score_in(scorer.runtime.open_as_written(model, LABEL)))

    def _better(self, own: _Entry, rival: _Entry) -> _Entry:
        if not is_beyond_chance(own.noises, rival.noises, self._values):
            return own
        dropped = (x for x in own.quantized.plan.steps if x in own.quantizer.scheme.steps)
        logger.info(
            "Leaving out %s, as the trial samples are %.1f dB closer without.",
            " and ".join(x for x in dropped if x not in rival.quantizer.scheme.steps),
            loss_db(own.noises, rival.noises),
        )
        return rival


def _noises(score: Score) -> Array:
    return np.asarray(np.maximum(score.sample_noises, _LEAST_NOISE))


def _is_clipped(quantizer: Quantizer, quantized: Quantized) -> bool:
    """A `--loss` that the user chose is kept to."""
    scheme, plan = quantizer.scheme, quantized.plan
    measured = sum(rounding.is_dynamic for rounding in plan.activations.values())
    is_free = scheme.is_integer and scheme.config.loss is None
    return is_free and len(plan.steps.get("range_search", ())) > measured


def _is_conditioned(_: Quantizer, quantized: Quantized) -> bool:
    """Where only weights are quantized, centering is a bias correction with a proven gain."""
    plan = quantized.plan
    return bool(plan.activations) and not plan.steps.keys().isdisjoint(CONDITIONING_STEPS)


def _is_fitted(quantizer: Quantizer, quantized: Quantized) -> bool:
    """A large model's weights would not fit in memory twice."""
    is_free = quantizer.scheme.config.loss != "gptq" and not is_large(quantizer.float_model)
    return is_free and not quantized.plan.steps.keys().isdisjoint(WEIGHT_STEPS)
