"""`--tune`: timing, where the cost rule would estimate."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxq.analysis.scoring import Scorer
from onnxq.analysis.speed import paces_of
from onnxq.conversion.advice import is_poor
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.quantizer import Quantizer
from onnxq.conversion.verification.verify import LABEL

logger = logging.getLogger("onnxq")

# From integers everywhere to float everywhere.
_HANDICAPS = (0, 0.75, 1.5, 100)


def rival_schemes(quantizer: Quantizer) -> list[Scheme]:
    """Return one for each other way in which the rule would part the model, were it wrong."""
    scheme, costs = quantizer.scheme, quantizer.costs
    if costs is None:
        return []
    handicaps = {costs.float_layers(handicap): handicap for handicap in _HANDICAPS}
    handicaps.pop(costs.float_layers(scheme.handicap), None)
    return [replace(scheme, handicap=handicap) for handicap in handicaps.values()]


def fastest_sound(models: Sequence[ir.Model], scorer: Scorer) -> int:
    """Return its place; if none is sound, that of the most accurate."""
    sessions = [scorer.runtime.open(model, LABEL, is_timed=True) for model in models]
    scores = [scorer.score_in(session) for session in sessions]
    paces = paces_of([*map(scorer.program.runner, sessions)], scorer.batches[0].feed)
    times = [pace.latency_ms for pace in paces]
    for place, (score, time) in enumerate(zip(scores, times, strict=True), 1):
        logger.info("Candidate %d takes %.3g ms, and is %s.", place, time, score.verdict)
    sound = [place for place, score in enumerate(scores) if not is_poor(score)]
    if not sound:
        return min(range(len(models)), key=lambda place: scores[place].noise)
    return min(sound, key=times.__getitem__)
