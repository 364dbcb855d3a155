"""Checking the steps that are fitted to data, on samples that they have not seen.

A step is chosen by an estimate of the noise that it saves in one tensor or layer. Here the model
meets a rival without the step, and their outputs decide. The verdict has samples of its own.
"""

import logging
import math
from functools import partial

import numpy as np

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.fitting.weights import Fitted
from onnxq.conversion.rewrite import quantizing_passes
from onnxq.conversion.verification.verify import LABEL
from onnxq.data.split import count_of
from onnxq.passes.core.editor import run_passes
from onnxq.passes.core.graph import Array
from onnxq.passes.core.plan import Plan
from onnxq.runtime.session import is_large

logger = logging.getLogger("onnxq")

# The last clips nothing, as `--no-range-search` does.
_CLIPPING_COSTS = (2, math.inf)
_QUICK_SAMPLES, _MANY_SAMPLES = 32, 64
# Of the loss that `good` allows.
_AMPLE = 0.5
_STANDARD_ERRORS = 2
_LEAST_NOISE = 1e-30


def clip_less(best: Candidate, scorers: Scorers) -> Candidate:
    """Clip less for as long as the outputs gain, which is the safe side and needs no proof.

    Range search weighs clipping against rounding as if both were noise. But rounding averages
    out in the next layer's sums, while clipping errs to one side, and on the rare large values
    that a detector looks for. A `--loss` that the user chose is kept to.
    """
    activations, scheme = best.plan.activations.values(), best.scheme
    is_static = sum(x.is_searched for x in activations) > sum(x.is_dynamic for x in activations)
    if not (is_static and scheme.is_integer) or scheme.config.loss:
        return best
    for cost in _CLIPPING_COSTS:
        noises = _noises(best.score(scorers.trials))
        rival = best.revised(partial(_set_clipping_cost, cost))
        if loss_db(noises, _noises(rival.score(scorers.trials))) < 0:
            break
        best = rival
    return best


def drop_losing_conditioning(own: Candidate, scorers: Scorers) -> Candidate:
    """The rival is a second conversion. It is made only if a quick one with float weights wins.

    Where only weights are quantized, centering is a bias correction with a proven gain.
    """
    if not (own.plan.activations and (own.plan.channel_factors or own.plan.channel_offsets)):
        return own
    plain, scorer = own.scheme.without_conditioning(), scorers.trials
    quick = own.draft.again(
        plain.without_weight_fitting(), own.draft.observer.spread(_QUICK_SAMPLES)
    )
    run_passes(quick.model, *quantizing_passes(quick.plan, Fitted()))
    if not _loses(own, scorer.score_in(scorer.runtime.open_as_written(quick.model, LABEL)), scorer):
        return own
    return _better(own, clip_less(Candidate.of(own.draft.again(plain)), scorers), scorer)


def drop_losing_weight_fitting(own: Candidate, scorers: Scorers) -> Candidate:
    """A large model's weights would not fit in memory twice.

    In a decoder every row counts alike, so with many samples the checks of sequential fitting do.
    Elsewhere only a class token may, and a fit to all rows can harm that.
    """
    is_fitted = own.fitted.rounded_by_gptq or own.fitted.bias_shifts
    if not is_fitted or own.scheme.config.loss == "gptq" or is_large(own.draft.model):
        return own
    has_many = count_of(scorers.samples.calibration) >= _MANY_SAMPLES
    if own.plan.is_sequential and own.scheme.decodes and has_many:
        return own
    if own.plan.rotations:  # Rounding to nearest does better without them.
        rival = Candidate.of(own.draft.again(own.scheme.without_weight_fitting()))
        return _better(own, rival, scorers.trials)
    return _better(own, own.with_nearest_weights(), scorers.trials)


def try_sequence(own: Candidate, scorers: Scorers) -> Candidate:
    """It takes about as long as all before it, so a model with accuracy to spare goes without."""
    if own.plan.is_sequential or not own.fitted.rounded_by_gptq or not scorers.samples.spare:
        return own
    if own.score(scorers.trials).excess <= _AMPLE:
        return own
    rival = own.in_sequence()
    noises = [_noises(x.score(scorers.trials)) for x in (own, rival)]
    logger.info("Sequential fitting gains %.1f dB on the trial samples.", loss_db(*noises))
    return (
        rival if is_beyond_chance(noises[0], noises[1], scorers.trials.values_of_a_batch) else own
    )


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
    # The logarithm of a sum of n squared errors has a variance of 2 / n if they are independent.
    # The samples' own scatter shows where they are not.
    luck_db = 10 / math.log(10) * math.sqrt(max(4 / max(values, 1), ratios.var() / len(ratios)))
    return loss_db(noises, rival) > (0 if is_usual else _STANDARD_ERRORS * luck_db)


def _set_clipping_cost(cost: float, plan: Plan) -> None:
    plan.clipping_cost = cost


def _loses(own: Candidate, rival: Score, scorer: Scorer) -> bool:
    return is_beyond_chance(_noises(own.score(scorer)), _noises(rival), scorer.values_of_a_batch)


def _better(own: Candidate, rival: Candidate, scorer: Scorer) -> Candidate:
    if not _loses(own, rival.score(scorer), scorer):
        return own
    dropped = {*rival.scheme.steps.changed()} - {*own.scheme.steps.changed()}
    logger.info(
        "Leaving out %s, as the trial samples are %.1f dB closer without.",
        " and ".join(step for step in own.plan.steps if step in dropped),
        loss_db(_noises(own.score(scorer)), _noises(rival.score(scorer))),
    )
    return rival


def _noises(score: Score) -> Array:
    return np.asarray(np.maximum(score.sample_noises, _LEAST_NOISE))
