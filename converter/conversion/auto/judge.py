"""The samples that choose among candidates, and the fresh ones that give the verdict."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import chain, islice, tee

from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer, readable
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.verification.verify import LABEL
from onnxq.data.batches import Batch
from onnxq.data.split import HELD_OUT_SAMPLES, TRIAL_SAMPLES, count_of, doubling, up_to
from onnxq.io.spool import Spool

# Where the samples can give no verdict: what a good signal takes, and a bit to spare.
_SAFE_DB = 26.0
_MOST_VERDICTS = 3


class _Fold:
    """Samples in parts, of which a candidate meets as many as settle its verdict."""

    def __init__(self, first: Scorer, further: Iterable[Spool[Batch]]) -> None:
        self.first, self._scores = first, dict[Candidate, Score]()
        [self._further] = tee(first.on_each(further), 1)

    def score(self, candidate: Candidate) -> Score:
        if candidate not in self._scores:
            first, further = candidate.score(self.first), copy(self._further)
            self._scores[candidate] = self.first.settled(first, candidate.model, LABEL, further)
        return self._scores[candidate]


class Judge:
    """The search sees the samples of the trials and of calibration, and any that refuted it."""

    def __init__(self, scorers: Scorers, *, has_budget: bool) -> None:
        """A budget has samples of its own for the verdict, so the search may see all of these."""
        self.for_verdict, samples = scorers, scorers.samples
        every = chain(samples.spare or (), samples.calibration)
        parts = (x for x in up_to(every, [HELD_OUT_SAMPLES, 2 * HELD_OUT_SAMPLES]) if len(x))
        first, *further = map(samples.as_used, parts)
        scorer = scorers.held_out.at("search")
        self._folds = [_Fold(scorer.on(first), further)]
        self.for_search = replace(scorers, held_out=self._folds[0].first)
        self._folds += [_Fold(scorer, ())] * has_budget
        self.is_out_of_samples = self.allows_failures = False
        self._unseen = samples.spare and scorer.on(samples.as_used(samples.spare))

    def score(self, candidate: Candidate) -> Score:
        """Return the first score that fails, or else the last."""
        for fold in self._folds:
            if not _holds(score := fold.score(candidate)):
                break
        return score

    def passes(self, candidate: Candidate) -> bool:
        score = self.score(candidate)
        return _holds(score) and (self.allows_failures or not score.failure)

    def excess(self, candidate: Candidate) -> float:
        """Return the loss to expect in use, as a multiple of what `good` allows.

        A candidate is fitted to most of the search's samples. The others show what that flatters.
        """
        if not self._unseen:
            return self.score(candidate).excess
        seen, unseen = (candidate.score(x).noise for x in (self.for_search.held_out, self._unseen))
        return self.score(candidate).excess * max(unseen / (seen or math.inf), 1)

    def can_tell(self, candidate: Candidate) -> bool:
        """With a handful of samples, none is left to check what was fitted to them."""
        return bool(self._unseen) or self.score(candidate).verdict != "unknown"

    def refutes(self, chosen: Candidate) -> bool:
        """Take the verdict. If it is poor and the data has more, its samples join the search."""
        samples, scorer = self.for_verdict.samples, self.for_verdict.held_out
        is_last = len(self._folds) == _MOST_VERDICTS
        reserve = None if is_last else next(self._fresh(), None)
        fold = _Fold(scorer, samples.further)
        score = chosen.scores[scorer] = fold.score(chosen)
        is_short = not is_last and (reserve is None or count_of(reserve) < TRIAL_SAMPLES)
        is_poor = score.verdict in ("degraded", "broken")
        self.is_out_of_samples = is_poor and is_short
        if reserve is None:
            return False
        if is_short or not is_poor:
            if score.samples == count_of(scorer.batches):  # Then the data has nothing else.
                self.for_verdict = self._with(scorer, [reserve])
            return False
        self._folds.insert(0, fold)
        further = map(samples.as_used, doubling(samples.rest))
        self.for_verdict = self._with(scorer.on(reserve), further)
        return True

    def _fresh(self) -> Iterator[Spool[Batch]]:
        samples = self.for_verdict.samples
        return map(samples.as_used, readable(islice(doubling(samples.rest), 1)))

    def _with(self, scorer: Scorer, further: Iterable[Spool[Batch]]) -> Scorers:
        samples = replace(self.for_verdict.samples, verification=scorer.batches, further=further)
        return replace(self.for_verdict, samples=samples, held_out=scorer)


def _holds(score: Score) -> bool:
    if score.verdict != "unknown":
        return score.verdict == "good"
    is_close = score.centered_sqnr_db is None or score.centered_sqnr_db >= _SAFE_DB
    return is_close and score.excess <= 1
