"""`--tune`: converting in full each way to part the model, and timing the results."""

import logging
from dataclasses import replace

from onnxq.analysis.speed import paces_of
from onnxq.conversion.advice import is_poor
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.verification.verify import LABEL

logger = logging.getLogger("onnxq")


def tune(first: Candidate, scorers: Scorers) -> Candidate:
    """Return the fastest sound way to part the model; if none is sound, the most accurate."""
    schemes = [replace(first.scheme, float_layers=x) for x in first.draft.rival_floats]
    if not schemes:
        return first
    candidates = [first, *(Candidate.of(first.draft.again(scheme)) for scheme in schemes)]
    scorer = scorers.trials
    sessions = [scorer.runtime.open(x.model, LABEL, is_timed=True) for x in candidates]
    scores = {x: scorer.score_in(session) for x, session in zip(candidates, sessions, strict=True)}
    paces = paces_of([*map(scorer.program.runner, sessions)], scorer.batches[0].feed)
    times = {x: pace.latency_ms for x, pace in zip(candidates, paces, strict=True)}
    for place, x in enumerate(candidates, 1):
        logger.info("Candidate %d takes %.3g ms, and is %s.", place, times[x], scores[x].verdict)
    if sound := [x for x in candidates if not is_poor(scores[x])]:
        return min(sound, key=times.__getitem__)
    return min(candidates, key=lambda x: scores[x].noise)
