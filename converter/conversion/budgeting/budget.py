"""How much accuracy a conversion may lose."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from onnxq.passes.core.errors import OnnxqError

Run = tuple[dict[str, Any], dict[str, Any], Any]
"""The inputs, outputs and labels of one batch."""
Metric = Callable[[Iterator[Run]], float]

# Each attempt aims further inside the budget, so that other samples are likely to meet it too.
_MARGIN_DB = 0.5
_SHARE_OF_MISSES = 0.5
# Percentages of whole counts differ from the typed ones in their last digits.
_ROUNDING = 1e-9
_TELLING_SAMPLES = 16


@dataclass(frozen=True)
class Score:
    """What a model reached on some samples."""

    sqnr_db: float
    """Of the worst output; infinite if there is no error."""
    agreement: float | None
    drop: float | None
    is_finite: bool = True


@dataclass(frozen=True)
class Budget:
    min_sqnr: float | None
    min_agreement: float | None
    max_drop: float | None
    metric: Metric | None = None

    @property
    def flags(self) -> str:
        limits = {
            "min-sqnr": self.min_sqnr,
            "min-agreement": self.min_agreement,
            "max-drop": self.max_drop,
        }
        return " ".join(
            f"--{flag} {limit:g}" for flag, limit in limits.items() if limit is not None
        )

    @property
    def counts_samples(self) -> bool:
        """Whether a sample gives one bit, right or wrong, so that many more are needed."""
        return self.min_agreement is not None or self.max_drop is not None

    def is_met_by(self, score: Score, margin: int = 0) -> bool:
        share = _SHARE_OF_MISSES**margin
        losses = (
            (
                -score.sqnr_db,
                None if self.min_sqnr is None else -self.min_sqnr - margin * _MARGIN_DB,
            ),
            (
                100 - (score.agreement or 0),
                None if self.min_agreement is None else share * (100 - self.min_agreement),
            ),
            (score.drop or 0, None if self.max_drop is None else share * self.max_drop),
        )
        return score.is_finite and all(
            allowed is None or loss <= allowed + _ROUNDING for loss, allowed in losses
        )

    def describe(self, score: Score) -> str:
        """Return the figures that the budget is about."""
        figures = [] if score.is_finite else ["NaN or infinity"]
        if self.min_sqnr is not None:
            figures.append("no error" if score.sqnr_db == math.inf else f"{score.sqnr_db:.1f} dB")
        if self.min_agreement is not None:
            figures.append(f"{score.agreement or 0:.1f}% agreement")
        if self.max_drop is not None:
            figures.append(f"a drop of {score.drop:.3g}")
        return " and ".join(figures)

    def cautions(self, samples: int) -> list[str]:
        """Warn of few confirming samples, or if one wrong answer is more than is allowed."""
        allowed = [100 - (self.min_agreement or 0), None if self.metric else self.max_drop]
        is_fine = all(points is None or points + _ROUNDING >= 100 / samples for points in allowed)
        if is_fine and samples >= _TELLING_SAMPLES:
            return []
        return [
            f"The samples that confirmed {self.flags} are too few to be sure of it: {samples}. "
            "Check it on more with `onnxq eval`."
        ]


def check_budget(
    min_sqnr: float | None,
    min_agreement: float | None,
    max_drop: float | None,
    metric: Metric | None,
    has_data: bool,
) -> Budget | None:
    """Return the budget that the flags set, if any."""
    budget = Budget(
        _number("--min-sqnr", min_sqnr, -math.inf, math.inf, "a number of dB, such as 30"),
        _number("--min-agreement", min_agreement, 1, 100, "a percentage above 1, such as 99"),
        _number("--max-drop", max_drop, -_ROUNDING, math.inf, "a number of points from 0 up"),
        metric,
    )
    if metric is not None and not (callable(metric) and max_drop is not None):
        raise OnnxqError("metric is a function, and needs max_drop to say how far it may fall.")
    if budget.flags and not has_data:
        raise OnnxqError(
            f"{budget.flags} needs real samples to search and to confirm on. Pass --data."
        )
    return budget if budget.flags else None


def _number(flag: str, value: object, above: float, most: float, expected: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not (above < float(value) <= most and math.isfinite(value)):
        raise OnnxqError(f"{flag} is {expected}, not {value!r}.")
    return float(value)
