"""Revising a conversion until it meets a budget on samples that had no say in it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from onnxq.analysis.scoring import OutputErrors
from onnxq.conversion.budgeting.budget import Score
from onnxq.conversion.budgeting.judge import Judge
from onnxq.conversion.budgeting.ranking import best_buys_first, cost_of_each, noise_of_each
from onnxq.conversion.budgeting.search import fewest_that_pass
from onnxq.conversion.planning.revision import quantized_parts
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.conversion.result import BudgetOutcome
from onnxq.conversion.verification.verify import LABEL, Verifier
from onnxq.data.batches import Batch
from onnxq.data.split import count_of
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import VerificationError

logger = logging.getLogger("onnxq")

_RANKING_BATCHES = 8


@dataclass(frozen=True)
class Confirmed:
    quantized: Quantized
    verifier: Verifier
    outputs: OutputErrors
    outcome: BudgetOutcome


class BudgetSearch:
    """Widens parts of `start` to the type `wide`. `judge` holds the search's samples."""

    def __init__(self, quantizer: Quantizer, start: Quantized, wide: str, judge: Judge) -> None:
        self._quantizer, self._start, self._wide = quantizer, start, wide
        self._budget, self._judges = judge.budget, [judge]
        self._parts = quantized_parts(start.plan, wide)
        self._noises: dict[Judge, dict[str, float]] = {}
        self._scores: dict[tuple[Judge, frozenset[str]], Score] = {}

    def confirm_on(self, folds: Sequence[Spool[Batch]]) -> Confirmed:
        """Return a model that meets the budget on one of `folds`, or raise `VerificationError`."""
        for attempt, fold in enumerate(folds, 1):
            chosen = [] if attempt == 1 and self._passes(0, []) else self._choose(attempt)
            quantized = self._with_fallback(chosen)
            judge = Judge(self._judges[0].verifier.on(fold), self._budget)
            score, outputs = judge.score(quantized.model)
            figures = self._budget.describe(score)
            logger.info("%d wide: %s on %d fresh samples.", len(chosen), figures, count_of(fold))
            if self._budget.is_met_by(score):
                layers = self._start.plan.layers
                aliases = [layers[name].alias if name in layers else name for name in chosen]
                outcome = BudgetOutcome.of(self._budget, score, aliases, attempt)
                return Confirmed(quantized, judge.verifier, outputs, outcome)
            self._judges.insert(0, judge)
            self._scores[judge, frozenset(chosen)] = score
        raise self._failure(
            f"{figures}, on the last {count_of(fold)} fresh samples with {self._share(chosen)}",
            "It held on the search's samples, and no fresh ones are left. Pass more --data",
        )

    def _choose(self, margin: int) -> list[str]:
        """Pass with a margin if any choice can."""
        self._require_met_by(self._parts, "" if self._wide == "fp32" else "Try --fallback fp32")
        candidates = self._candidates()
        chosen = fewest_that_pass(candidates, partial(self._passes, margin))
        if not self._passes(margin, chosen):
            self._require_met_by(chosen, f"It takes --precision {self._wide}")
            chosen = fewest_that_pass(candidates, partial(self._passes, 0))
        return chosen

    def _candidates(self) -> list[str]:
        """Rank the parts. The quietest must stay narrow, or it would be no conversion."""
        for judge in self._judges:
            if judge not in self._noises:
                self._noises[judge] = self._measure_noise(judge.verifier)
        noise = {name: sum(found[name] for found in self._noises.values()) for name in self._parts}
        ranked = best_buys_first(noise, cost_of_each(self._parts, self._quantizer.float_model))
        quietest = min(ranked[::-1], key=noise.__getitem__, default=None)
        return [name for name in ranked if name != quietest]

    def _measure_noise(self, verifier: Verifier) -> dict[str, float]:
        reference = verifier.on(verifier.reference.batches.spread(_RANKING_BATCHES)).reference

        def probe(parts: list[str]) -> float:
            session = verifier.runtime.open(self._quantizer.alone(self._start, parts), LABEL)
            return sum(10 ** (-x.rank / 10) for x in reference.measure(session).by_name.values())

        return noise_of_each(self._parts, probe)

    def _passes(self, margin: int, chosen: list[str]) -> bool:
        return all(self._budget.is_met_by(self._score(j, chosen), margin) for j in self._judges)

    def _score(self, judge: Judge, chosen: list[str]) -> Score:
        if (key := (judge, frozenset(chosen))) not in self._scores:
            self._scores[key], _ = judge.score(self._with_fallback(chosen).model)
            logger.info("%d wide: %s.", len(chosen), self._budget.describe(self._scores[key]))
        return self._scores[key]

    def _with_fallback(self, chosen: list[str]) -> Quantized:
        return self._quantizer.with_fallback(self._start, chosen, self._wide, self._budget.flags)

    def _require_met_by(self, chosen: list[str], remedy: str) -> None:
        for judge in self._judges:
            if not self._budget.is_met_by(score := self._score(judge, chosen)):
                raise self._failure(
                    f"{self._budget.describe(score)}, with {self._share(chosen)}", remedy
                )

    def _share(self, chosen: list[str]) -> str:
        return f"{len(chosen)} of {len(self._parts)} layers in {self._wide}"

    def _failure(self, best: str, remedy: str) -> VerificationError:
        advice = f"{remedy}, or ask for less." if remedy else "Ask for less."
        return VerificationError(
            f"{self._budget.flags} cannot be met, so nothing was written. The best reached is "
            f"{best}. {advice}"
        )
