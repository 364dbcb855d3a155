"""Revising a conversion until it meets a budget on samples that had no say in it."""

import logging
from collections.abc import Sequence
from functools import partial

from onnxq.analysis.figures import Limits
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.budgeting.budget import Fold, Trial
from onnxq.conversion.budgeting.ranking import by_gain_per_cost, cost_of_each
from onnxq.conversion.budgeting.search import fewest_that_pass
from onnxq.conversion.budgeting.sensitivity import plain_noise, sensitivities
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.planning.revision import quantized_parts
from onnxq.conversion.result import BudgetOutcome
from onnxq.data.batches import Batch
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import VerificationError
from onnxq.passes.core.plan import Reason

logger = logging.getLogger("onnxq")

_RANKING_BATCHES = 8


class BudgetSearch:
    """Lets parts of `start` fall back to a wider precision. `fold` holds the search's samples."""

    def __init__(self, start: Candidate, fold: Fold) -> None:
        self._start, self._fallback = start, start.scheme.wider
        self._budget, self._folds = fold.budget, [fold]
        self._parts = quantized_parts(start.plan, self._fallback)
        self._noises: dict[Fold, dict[str, float]] = {}
        self._trials: dict[tuple[Fold, frozenset[str]], Trial] = {}

    def confirm_on(self, fresh: Sequence[Spool[Batch]]) -> tuple[Candidate, Scorer, BudgetOutcome]:
        """Return a model that meets the budget on one of `fresh`, or raise `VerificationError`."""
        for attempt, batches in enumerate(fresh, 1):
            chosen = [] if attempt == 1 and self._passes(0, []) else self._choose(attempt)
            candidate = self._with_fallback(chosen).final()
            scorer, is_in_db = self._folds[0].scorer.on(batches), self._budget.limits.min_sqnr
            fold = Fold(scorer.at("limit" if is_in_db else "verdict"), self._budget)
            trial = fold.trial(candidate)
            figures, count = self._budget.describe(trial), trial.score.samples
            logger.info("%s: %s on %d fresh samples.", self._share(chosen), figures, count)
            if self._budget.is_met_by(trial):
                layers, limits = self._start.plan.layers, self._budget.limits
                aliases = [layers[name].alias if name in layers else name for name in chosen]
                asked = limits.min_sqnr, limits.min_agreement, limits.max_drop
                outcome = BudgetOutcome(*asked, trial.drop, aliases, attempt)
                return candidate, fold.scorer, outcome
            self._folds.insert(0, fold)
            self._trials[fold, frozenset(chosen)] = trial
        raise self._failure(
            f"{figures}, on the last {count} fresh samples with {self._share(chosen)}",
            "It held on the search's samples, and no fresh ones are left. Pass more --data",
        )

    def _choose(self, margin: int) -> list[str]:
        """Pass with a margin if any choice can."""
        self._require_met_by(self._parts, "Try --fallback fp32" if self._fallback == "fp16" else "")
        candidates = self._candidates()
        chosen = fewest_that_pass(candidates, partial(self._passes, margin))
        if not self._passes(margin, chosen):
            self._require_met_by(chosen, f"It takes --precision {self._fallback}")
            chosen = fewest_that_pass(candidates, partial(self._passes, 0))
        return chosen

    def _candidates(self) -> list[str]:
        """Rank the parts by sensitivity. The quietest must stay, or it would be no conversion."""
        for fold in self._folds:
            if fold not in self._noises:
                self._noises[fold] = self._measure_noise(fold.scorer)
        noise = {name: sum(found[name] for found in self._noises.values()) for name in self._parts}
        ranked = by_gain_per_cost(noise, cost_of_each(self._parts, self._start.draft.model))
        quietest = min(ranked[::-1], key=noise.__getitem__, default=None)
        return [name for name in ranked if name != quietest]

    def _measure_noise(self, scorer: Scorer) -> dict[str, float]:
        few = scorer.on(scorer.batches.spread(_RANKING_BATCHES))
        limits = self._budget.limits
        ranking = partial(sensitivities, self._start, self._parts, few)
        return ranking(plain_noise) if limits == Limits(min_sqnr=limits.min_sqnr) else ranking()

    def _passes(self, margin: int, chosen: list[str]) -> bool:
        return all(self._budget.is_met_by(self._trial(x, chosen), margin) for x in self._folds)

    def _trial(self, fold: Fold, chosen: list[str]) -> Trial:
        if (key := (fold, frozenset(chosen))) not in self._trials:
            self._trials[key] = fold.trial(self._with_fallback(chosen))
            logger.info("%s: %s.", self._share(chosen), self._budget.describe(self._trials[key]))
        return self._trials[key]

    def _with_fallback(self, chosen: list[str]) -> Candidate:
        reason = Reason("budget", str(self._budget.limits))
        return self._start.with_fallback(chosen, self._fallback, reason)

    def _require_met_by(self, chosen: list[str], remedy: str) -> None:
        for fold in self._folds:
            if not self._budget.is_met_by(trial := self._trial(fold, chosen)):
                best = f"{self._budget.describe(trial)}, with {self._share(chosen)}"
                raise self._failure(best, remedy)

    def _share(self, chosen: list[str]) -> str:
        if not self._parts:
            return "no layer that could be wider"
        return f"{len(chosen)} of {len(self._parts)} layers in {self._fallback}"

    def _failure(self, best: str, remedy: str) -> VerificationError:
        advice = f"{remedy}, or ask for less." if remedy else "Ask for less."
        return VerificationError(
            f"{self._budget.limits} cannot be met, so nothing was written. The best reached is "
            f"{best}. {advice}"
        )
