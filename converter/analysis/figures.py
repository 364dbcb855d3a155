"""The figures that every command reports, and the limits that gates and budgets set on them.

Light enough for a batch that has nothing to do.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from onnxq.config.options import flag_of
from onnxq.runtime.verified_with import VerifiedWith

METRICS = {
    "top1": "Top-1",
    "top5": "Top-5",
    "map": "mAP",
    "miou": "mIoU",
    "metric": "Metric",
    "perplexity": "Perplexity",
    "wer": "WER",
    "f1": "F1",
    "keypoint_map": "Key point mAP",
    "mask_map": "Mask mAP",
}
"""What tasks score against labels, with the headings."""
ERROR_METRICS = ("perplexity", "wer")
"""Those in which lower is better."""
# A limit on the drop holds for these as well as for a task's first metric.
_FURTHER_ANSWERS = ("keypoint_map", "mask_map")
# A margin aims further inside a limit, so that other samples are likely to meet it too.
_MARGIN_DB = 0.5
_SHARE_OF_MISSES = 0.5
# Percentages of whole counts differ from the typed ones in their last digits.
ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Figures:
    """How close a model is to its original. Each command's result extends it."""

    task: str | None = None
    verdict: str | None = None
    """`good`, `degraded`, `broken` or `unknown`."""
    finding: str = ""
    """What the verdict rests on, in the head that decides it."""
    criterion: str = ""
    """The measure that the verdict goes by, and what `good` takes."""
    doubt: str = ""
    """Why the verdict is `unknown`, and what would settle it."""
    heads: list[dict[str, Any]] = field(default_factory=list)
    """Each head's `outputs`, with its own task, verdict and finding. The main one is first."""
    assumption: str = ""
    """What was taken for granted about the outputs."""
    agreement: float | None = None
    """In percent, as the task counts it. None for `signal`, and if there was nothing to count."""
    agreement_interval: list[float] | None = None
    cosine: float | None = None
    """The mean for an embedder's vectors; None for other tasks."""
    sqnr_db: float | None = None
    """Of the worst output; None when there is no error at all."""
    centered_sqnr_db: float | None = None
    """The same with each channel taken about its own mean."""
    kl: float | None = None
    """A language model's mean KL divergence from the original, in nats; None for other tasks."""
    texts: list[dict[str, str]] = field(default_factory=list)
    """Where the words differ most: the `sample`, and those of the `original` and `converted`."""
    verified_with: VerifiedWith | None = None

    @property
    def rank(self) -> float:
        """`sqnr_db` as a number that can be compared."""
        return math.inf if self.sqnr_db is None else self.sqnr_db

    @property
    def failure(self) -> str:
        """Why the model's own runtime could not run it, if so."""
        return self.verified_with.failure if self.verified_with else ""

    @property
    def lacks_agreement(self) -> bool:
        """Whether a limit on the agreement would reach every head that is not good."""
        poor = {head["task"] for head in self.heads if head["verdict"] != "good"}
        return self.agreement is not None and poor == {self.task}

    def figures(self) -> dict[str, Any]:
        """Return these fields alone, to make another result from."""
        return {one.name: getattr(self, one.name) for one in fields(Figures)}


@dataclass(frozen=True)
class Limits:
    """It is false if it sets none."""

    min_sqnr: float | None = None
    min_agreement: float | None = None
    max_drop: float | None = None
    min_top1: float | None = None

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        return " ".join(f"{flag_of(k)} {x:g}" for k, x in asdict(self).items() if x is not None)

    def missed(
        self, figures: Figures, drop: float | None = None, top1: float | None = None
    ) -> dict[str, float | None]:
        """Return the figure that falls short of each limit. One that is absent cannot pass.

        A model that is broken, or that its own runtime could not run, misses every limit: under the
        key `verdict` if its figures would pass.
        """
        reached = {
            "min_sqnr": figures.rank,
            "min_agreement": figures.agreement,
            "max_drop": drop,
            "min_top1": top1,
        }
        missed = {
            key: figure
            for key, limit in asdict(self).items()
            if limit is not None and not _holds(key, figure := reached[key], limit)
        }
        is_unfit = figures.verdict == "broken" or figures.failure
        return missed or ({"verdict": None} if self and is_unfit else {})

    def tightened(self, steps: int) -> "Limits":
        share = _SHARE_OF_MISSES**steps
        return Limits(
            None if self.min_sqnr is None else self.min_sqnr + steps * _MARGIN_DB,
            self.min_agreement and 100 - share * (100 - self.min_agreement),
            self.max_drop and share * self.max_drop,
        )


def drop_of(metric: str, before: float, after: float) -> float:
    return after - before if metric in ERROR_METRICS else before - after


def largest_drop(metrics: Mapping[str, tuple[float, float]]) -> float | None:
    """Take each metric before and after, with the task's first in front."""
    limited = (key for place, key in enumerate(metrics) if not place or key in _FURTHER_ANSWERS)
    return max((drop_of(key, *metrics[key]) for key in limited), default=None)


def _holds(key: str, figure: float | None, limit: float) -> bool:
    sign = -1 if key.startswith("max") else 1
    return figure is not None and sign * (figure - limit) >= -ROUNDING
