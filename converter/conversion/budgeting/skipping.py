"""The few layers whose `--skip` is seen to help a poor model."""

from dataclasses import dataclass

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.sensitivity import sensitivities
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.planning.revision import quantized_parts
from onnxq.conversion.verification.verify import LABEL
from onnxq.passes.core.plan import Reason

# It is only advice, so it gets a quarter of the probes that a budget does.
_GROUPS, _SPLITS, _BATCHES = 12, 12, 4
_COUNTS = (3, 6)
# It must win back this share of what was lost.
_WORTHWHILE = 1 / 3


@dataclass(frozen=True)
class Skip:
    aliases: list[str]
    score: Score
    """Of the model with those layers skipped."""


def best_skip(start: Candidate, score: Score, scorer: Scorer) -> Skip | None:
    """Rank the layers by their effect on the outputs, and try the first. One always stays."""
    fallback = start.scheme.wider
    parts = [name for name in quantized_parts(start.plan, fallback) if name in start.plan.layers]
    if len(parts) < 2 or score.verdict == "unknown":
        return None
    few = scorer.on(scorer.batches.spread(_BATCHES))
    noise = sensitivities(start, parts, few, probes=(_GROUPS, _SPLITS))
    ranked = sorted(parts, key=noise.__getitem__, reverse=True)[:-1]
    for names in dict.fromkeys(tuple(ranked[:count]) for count in _COUNTS):
        revised = start.with_fallback(names, fallback, Reason("excluded", "--skip"))
        after = scorer.score(revised.model, LABEL)
        if after.verdict != "broken" and _loss(after) <= (1 - _WORTHWHILE) * _loss(score):
            return Skip([start.plan.layers[name].alias for name in names], after)
    return None


def _loss(score: Score) -> float:
    return score.noise if score.agreement is None else 100 - (score.quality or 0)
