"""`--tune`: timing, where the cost rule would estimate."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxq.analysis.scoring import Scorer
from onnxq.analysis.speed import paces_of
from onnxq.conversion.advice import is_poor
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.verification.verify import LABEL

logger = logging.getLogger("onnxq")


def tune(first: Candidate, scorers: Scorers) -> Candidate:
    """Return the fastest sound way to part the model; if none is sound, the most accurate."""
    schemes = [replace(first.scheme, integer_penalty=x) for x in first.draft.rival_penalties]
    if not schemes:
        return first
    candidates = [first, *(Candidate.of(first.draft.again(scheme)) for scheme in schemes)]
    return candidates[_fastest_sound([x.model for x in candidates], scorers.trials)]


def _fastest_sound(models: Sequence[ir.Model], scorer: Scorer) -> int:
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
