"""Finding the fastest candidate that is good. They share the first one's calibration."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from itertools import takewhile

from onnxq.analysis.speed import paces_of
from onnxq.conversion.auto.judge import Judge
from onnxq.conversion.auto.promotion import PROMOTED, Promotion
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.result import Attempt
from onnxq.conversion.verification.verify import timed_runners
from onnxq.io.save import saved_size
from onnxq.runtime.timing import TELLING_MS
from onnxq.tasks.verdict import FEWEST_ROWS

logger = logging.getLogger("onnxq")

_AS_FAST = 1.05
# Files that differ less have the same weights, and only other scales.
_AS_SMALL = 1.02
_QUICK_S, _QUICK_RUNS, _CAREFUL_S = 0.4, 40, 1.5
# A quick timing is not off by so much.
_CLEAR_LEAD = 1.2
# A decoder's divergence in 4 bits is about so many times that in 8.
_FOUR_BITS_COST = 8
# Of the loss that `good` allows.
_MODEST = 0.5
# A bit less noise, which is worth twice the size where neither is accurate enough.
_MUCH_QUIETER = 4
_WEIGHTS_ONLY = "int8_weight"
_FIRST = "the narrowest that is accurate enough"


class Search:
    def __init__(self, judge: Judge, first: Candidate, convert: Callable[[str], Candidate]) -> None:
        """`convert` makes the model in another precision, from the start."""
        self._judge, self._first, self._convert = judge, first, cache(convert)
        self._activations = Promotion.of_activations(first, judge.for_search)
        self._with_integers = cache(lambda wider: self._weights.applied_to(first, wider))
        self._attempts: dict[Candidate, Attempt] = {}

    def run(self, *, takes_verdict: bool) -> tuple[Candidate, list[Attempt]]:
        """Also return all that was tried."""
        chosen, reason = self._best()
        if all(self._judge.score(x).failure for x in self._attempts):
            self._judge.allows_failures = True  # The target's runtime runs none, so it has no say.
            chosen, reason = self._best()
        while takes_verdict and self._passes(chosen) and self._judge.refutes(chosen):
            self._passes(chosen)
            chosen, reason = self._best()
        self._attempts[chosen] = replace(self._attempts[chosen], chosen_as=reason)
        return chosen, [*self._attempts.values()]

    def _best(self) -> tuple[Candidate, str]:
        first, judge = self._first, self._judge
        if not first.scheme.has_real_data:
            return self._or_fp16(first, "the choice without --data")
        if not (judge.can_tell(first) or first.scheme.needs_static_ranges):
            plain = self._activations.whole.with_nearest_weights()
            return self._or_fp16(plain, "the samples are too few to check anything fitted to them")
        if self._leaves_room(first):
            return self._fastest([first, *filter(self._leaves_room, self._rivals_of_first())])
        whole = self._activations.whole
        if self._leaves_room(whole):
            tries = self._activations.tries(judge.excess(first), judge.excess(whole))
            return self._with_or_without(next(filter(self._leaves_room, tries), None), whole)
        if judge.score(whole).verdict == "unknown" and judge.excess(whole) <= _MODEST:
            return whole, "the safest that is as small, since the samples cannot tell"
        tries = takewhile(self._shrinks, self._weights.tries(judge.excess(whole)))
        if not (wider := next(filter(self._leaves_room, tries), None)):
            return self._or_fp16(whole, "no wider one does well enough")
        # Those few layers may have been all that kept the others from integers.
        mixed = self._with_integers(wider) if first.plan.integer_layers else None
        return self._with_or_without(mixed if mixed and self._leaves_room(mixed) else None, wider)

    def _with_or_without(self, mixed: Candidate | None, safe: Candidate) -> tuple[Candidate, str]:
        """Only `mixed` has 8-bit activations."""
        if not mixed:
            return safe, _FIRST
        return self._fastest([mixed, safe] if self._may_choose_floats else [mixed])

    def _or_fp16(self, small: Candidate, reason: str) -> tuple[Candidate, str]:
        if self._passes(small) or small.scheme.is_cast or not small.scheme.takes("fp16"):
            return small, reason
        half, score = self._convert("fp16"), self._judge.score
        runs_better = score(small).failure and not score(half).failure
        if (
            self._passes(half)
            or runs_better
            or _MUCH_QUIETER * score(half).noise < score(small).noise
        ):
            return half, "nothing narrower is accurate enough"
        return small, reason

    def _shrinks(self, candidate: Candidate) -> bool:
        """An fp16 original has narrower layers than a promoted one."""
        original = self._judge.for_search.held_out.original
        return saved_size(candidate.model, external=False) < original.size_bytes

    def _rivals_of_first(self) -> list[Candidate]:
        first, program = self._first, self._judge.for_search.held_out.program
        has_room = self._judge.score(first).excess * _FOUR_BITS_COST <= 1
        is_one_decoder = program.chain and len(program.chain.models) == 1
        if is_one_decoder and has_room and first.scheme.takes("int4_weight"):
            return [self._convert("int4_weight")]
        if not (self._may_choose_floats and first.plan.integer_layers):
            return []
        # Weights alone run at about the original's speed, so only then can they win. They need a
        # conversion of their own, without the Muls that even out the channels for integers.
        own, original = self._first_times[0], self._first_times[-1]
        is_slow = own > max(original, TELLING_MS) and first.scheme.takes(_WEIGHTS_ONLY)
        return [self._convert(_WEIGHTS_ONLY)] if is_slow else []

    @property
    def _may_choose_floats(self) -> bool:
        return self._can_time and not self._first.scheme.needs_static_ranges

    @cached_property
    def _can_time(self) -> bool:
        if self._first.scheme.is_for_other_cpu:
            return False
        return bool(timed_runners([self._first.model], self._judge.for_search.held_out))

    @cached_property
    def _weights(self) -> Promotion:
        return Promotion.of_weights(self._activations.whole, self._judge.for_search)

    @cached_property
    def _first_times(self) -> list[float]:
        return self._times([self._first], with_original=True)

    def _fastest(self, good: list[Candidate]) -> tuple[Candidate, str]:
        if len(good) == 1 or not self._can_time:
            return min(good, key=lambda x: self._attempts[x].size_bytes), _FIRST
        times = dict(zip(good, self._times(good), strict=True))
        for one, time in times.items():
            self._attempts[one] = replace(self._attempts[one], latency_ms=time)
        if max(times.values()) < TELLING_MS:
            return good[0], _FIRST
        fast = [x for x in good if times[x] <= _AS_FAST * min(times.values())]
        sizes = {x: self._attempts[x].size_bytes for x in fast}
        small = [x for x in fast if sizes[x] <= _AS_SMALL * min(sizes.values())]
        chosen = min(small, key=lambda x: self._judge.score(x).noise)
        if len(fast) == 1:
            return chosen, "the fastest that is good"
        return chosen, "as fast, and smaller" if len(small) == 1 else "as fast, and more accurate"

    def _times(self, candidates: list[Candidate], *, with_original: bool = False) -> list[float]:
        scorer = self._judge.for_search.held_out
        runners = timed_runners([x.model for x in candidates], scorer, with_original=with_original)
        if not runners:  # One of them fails on the target's runtime.
            return [0.0] * len(candidates)
        feed = scorer.batches[0].feed
        times = [x.latency_ms for x in paces_of(runners, feed, _QUICK_S, _QUICK_RUNS)]
        if _CLEAR_LEAD * min(times) > max(times) > TELLING_MS and not scorer.program.chain:
            times = [x.latency_ms for x in paces_of(runners, feed, _CAREFUL_S)]
        return times

    def _leaves_room(self, candidate: Candidate) -> bool:
        """Later graphs add their loss, and ranges from few samples often meet larger values."""
        scorers = self._judge.for_search
        is_rough = candidate.plan.integer_layers and len(scorers.samples.spare or ()) < FEWEST_ROWS
        share = _MODEST if is_rough or not scorers.held_out.program.is_last else 1
        return self._passes(candidate) and self._judge.excess(candidate) <= share

    def _passes(self, candidate: Candidate) -> bool:
        score, before = self._judge.score(candidate).as_deployed(), self._attempts.get(candidate)
        if before:
            self._attempts[candidate] = replace(
                before, verdict=score.verdict, finding=score.finding
            )
        else:
            size = saved_size(candidate.model, external=False)
            attempt = Attempt(_name_of(candidate), score.verdict, score.finding, size)
            self._attempts[candidate] = attempt
            logger.info("Tried %s: %s.", attempt.name, score.verdict)
        return self._judge.passes(candidate)


def _name_of(candidate: Candidate) -> str:
    """Such as `int8, with 5 promoted to int8_weight`."""
    promoted = (x for x in candidate.plan.layers.values() if x.reason == PROMOTED.text)
    parts = [
        f"{n} promoted to {name}" for name, n in Counter(x.precision for x in promoted).items()
    ]
    return ", with ".join(filter(None, (candidate.plan.precision, " and ".join(parts))))
