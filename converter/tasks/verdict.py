"""From what was counted to one word, with an interval that says how sure that is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxq.passes.core.graph import Array

Verdict = Literal["good", "degraded", "broken", "unknown"]

VERDICTS: tuple[Verdict, ...] = ("broken", "unknown", "degraded", "good")
"""The worst first."""
FEWEST_ROWS = 8
_FEWEST_TO_CONDEMN = 3
# Of the way from good to broken. A model whose interval ends there has lost a few percent at most.
_SLACK = 0.25
Z = 1.96
_JACKKNIFE_GROUPS = 256


@dataclass(frozen=True)
class Estimate:
    """A figure, and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Flaw:
    verdict: Verdict
    """The best that it allows."""
    words: str
    doubt: str = ""
    """For `unknown`, what would settle it."""


class Tallies:
    """Sums the rows' tallies into a fixed number of groups, from which a spread can be told."""

    def __init__(self) -> None:
        self.rows = 0
        self._groups = np.zeros(0)

    def add(self, tallies: Array) -> None:
        if not self.rows:
            self._groups = np.zeros((_JACKKNIFE_GROUPS, *tallies.shape[1:]))
        np.add.at(self._groups, (self.rows + np.arange(len(tallies))) % _JACKKNIFE_GROUPS, tallies)
        self.rows += len(tallies)

    @property
    def totals(self) -> Array:
        return np.asarray(self._groups.sum(0))

    def estimate(self, share: Callable[[Array], Array], units: float) -> Estimate | None:
        """Return Wilson's interval in percent, or None if nothing was counted.

        The boxes of one image fail together, so they count as fewer independent trials: as many
        as would give the spread that a jackknife over the rows shows.
        """
        if not self.rows or math.isnan(value := float(np.clip(share(self.totals), 0, 1))):
            return None
        others = np.clip(share(self.totals - self._groups[: self.rows]), 0, 1)
        others = others[~np.isnan(others)]
        variance = (len(others) - 1) * others.var() if len(others) > 1 else 0
        trials = max(units if self.rows >= FEWEST_ROWS else min(units, self.rows), 1)
        if variance and 0 < value < 1:
            trials = min(trials, value * (1 - value) / variance)
        pull = Z**2 / trials
        reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        low, high = ((value + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
        return Estimate(100 * value, 100 * min(max(low, 0), value), 100 * max(min(high, 1), value))


def verdict_of(quality: Estimate | None, rows: int, good: float, broken: float) -> Verdict:
    if quality is None:
        return "unknown"
    if quality.high < broken and rows >= _FEWEST_TO_CONDEMN:
        return "broken"
    if rows < FEWEST_ROWS or (quality.low < broken and quality.high >= good):
        return "unknown"
    if quality.value < broken:
        return "broken"
    return "good" if quality.value >= good else "degraded"


def is_settled(quality: Estimate, good: float, broken: float) -> bool:
    """Tell whether more samples are unlikely to give another verdict, or to show a real loss."""
    if quality.value >= good:
        return quality.low >= good - _SLACK * (good - broken)
    return quality.high < (good if quality.value >= broken else broken)


def percent(share: float) -> str:
    """Only all is 100%."""
    return f"{math.floor(share * 10) / 10:g}%" if share > 99 else f"{share:.0f}%"


def worst_verdict(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=VERDICTS.index)
