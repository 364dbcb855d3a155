"""The few layers whose `--skip` is seen to help a poor model."""

import time
from dataclasses import dataclass

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.sensitivity import sensitivities
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.planning.revision import quantized_parts
from onnxq.conversion.verification.verify import LABEL
from onnxq.passes.core.plan import Reason

# It is only advice, so it gets a fraction of the probes that a budget does.
_GROUPS, _SPLITS, _BATCHES = 12, 12, 4
_COUNTS = (3, 6)
# Of the time that the conversion has taken, but nobody minds half a second.
_SHARE, _LEAST_S = 0.3, 0.5
# It must win back this share of what was lost.
_WORTHWHILE = 1 / 3


@dataclass(frozen=True)
class Skip:
    aliases: list[str]
    score: Score
    """Of the model with those layers skipped."""


def best_skip(start: Candidate, score: Score, scorer: Scorer, spent_s: float) -> Skip | None:
    """Rank the layers by their effect on the outputs, and try the first. One always stays.

    Raise `TimeoutError` rather than take more than a share of the conversion's `spent_s`.
    """
    fallback = start.scheme.wider
    parts = [name for name in quantized_parts(start.plan, fallback) if name in start.plan.layers]
    if len(parts) < 2 or score.verdict == "unknown":
        return None
    allowance = _Allowance(max(_SHARE * spent_s, _LEAST_S))

    def noise_of(found: Score) -> float:
        allowance.check()
        return found.noise

    few = scorer.at("trial").on(scorer.batches.spread(_BATCHES))
    noise = sensitivities(start, parts, few, noise_of, (_GROUPS, _SPLITS))
    ranked = sorted(parts, key=noise.__getitem__, reverse=True)[:-1]
    for names in dict.fromkeys(tuple(ranked[:count]) for count in _COUNTS):
        allowance.check()
        revised = start.with_fallback(names, fallback, Reason("excluded", "--skip"))
        after = scorer.score(revised.model, LABEL)
        if after.verdict != "broken" and _loss(after) <= (1 - _WORTHWHILE) * _loss(score):
            return Skip([start.plan.layers[name].alias for name in names], after)
    return None


class _Allowance:
    def __init__(self, seconds: float) -> None:
        self._last = time.perf_counter()
        self._end, self._longest_s = self._last + seconds, 0.0

    def check(self) -> None:
        """Raise unless there is time for another step as long as the longest so far."""
        now = time.perf_counter()
        self._longest_s, self._last = max(self._longest_s, now - self._last), now
        if now + self._longest_s > self._end:
            raise TimeoutError


def _loss(score: Score) -> float:
    return score.noise if score.agreement is None else 100 - (score.quality or 0)
