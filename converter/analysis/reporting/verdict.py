"""A comparison in one sentence."""

from dataclasses import dataclass
from typing import Literal

from onnxq.analysis.comparison.result import Comparison

Tone = Literal["good", "fair", "poor"]

# The least SQNR of the worst output for each headline.
_GRADES: tuple[tuple[float, Tone, str], ...] = (
    (40, "good", "The outputs are very close to the original's"),
    (25, "good", "The outputs are close to the original's"),
    (15, "fair", "The outputs have noticeable error"),
    (5, "poor", "The outputs are far from the original's"),
)


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str


def verdict_of(result: Comparison, unchecked: list[str]) -> Verdict:
    """`unchecked` are the outputs of which the original gave no finite value."""
    sqnr_db = result.sqnr_db
    if result.passed is False:
        return Verdict("poor", f"Failed: not every output reaches {result.min_sqnr:g} dB")
    if result.passed:
        return Verdict("good", f"Passed: every output reaches {result.min_sqnr:g} dB")
    if unchecked or result.unmatched_outputs:
        return Verdict("poor", "Not every output could be compared")
    if sqnr_db is None:
        return Verdict("good", "The outputs equal the original's")
    grades = (Verdict(tone, headline) for least, tone, headline in _GRADES if sqnr_db >= least)
    return next(grades, Verdict("poor", "The converted model has collapsed"))
