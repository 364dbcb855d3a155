"""What every task does: recognize a model, decode its outputs, and count what two agree on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from onnxq.data.card import ModelCard
from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Probe, Run, has_form
from onnxq.tasks.verdict import Flaw

Pair = tuple[Array, Array]
"""The original's values, and the other model's."""


class LabelMeter(ABC):
    """Scores a model's answers against labels."""

    @abstractmethod
    def add(self, expected: Sequence[Any], actual: Sequence[Any], labels: Array) -> None:
        """Take one batch. `expected` are the original's answers, which show what labels mean."""

    @abstractmethod
    def result(self) -> dict[str, float]:
        """Return the metrics in percent, the one that a budget goes by first."""

    def assumption(self) -> str:
        """Say how the labels were read, unless that is as they stand."""
        return ""

    def doubt(self) -> str:
        """Say why the labels do not fit the original's answers, if they do not."""
        return ""

    def may_be_weak(self) -> bool:
        """Tell whether a weak classifier would raise that doubt on right labels too."""
        return False


class Task:
    """One head of a model: the outputs that it `reads`, and how its answers are compared.

    A tally is [2, k] for each row: what the model kept, and what there was to keep. Its first
    column gives the agreement. Its last gives the *quality*, which the verdict goes by: a closer
    guess at the share of the owner's metric that is left.
    """

    name: str
    needs: ClassVar[str]
    """The outputs that it takes, in words."""
    units = "samples"
    measure = "the agreement"
    """What the quality is, in words."""
    good, broken = 98.0, 80.0
    """The least quality of a good model, and that under which one is broken, in percent."""
    block = 1
    """How many rows are tallied together, if a row is judged beside others."""
    has_agreement = True
    has_fixed_shapes = True
    steady: slice | None = None
    """The axes whose sizes it counts on. Where later samples have others, it is a signal."""
    is_aligned = True
    """Whether each value keeps its place, so that the outputs can be compared value by value.

    An answer such as the top class depends on few values. That comparison sees a loss of the rest.
    """
    needs_labels = True
    """Whether its metric takes more than the inputs."""
    is_guess = False
    """Whether little points to it. Its outputs must then be good as a signal too."""
    is_alternative = False
    """Whether it is a second reading of another head's output, which is shown only if it fails."""
    companions: tuple[str, ...] = ()
    """Outputs that hold its answer in another form, or a state. They must only not be lost."""
    caches: tuple[str, ...] = ()
    """Companions that count in no SQNR."""
    card = ModelCard()
    """The model's, if the names of classes in it are this head's."""

    def __init__(self, *reads: str, assumption: str = "") -> None:
        self.reads, self.assumption = reads, assumption

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        """Return the task if the outputs suit it. Unless it `is_named`, they must point to it."""
        raise NotImplementedError

    def suits(self, run: Run, first: Run) -> bool:
        axes = self.steady
        return not axes or all(has_form(run.outputs[x], first.outputs[x], axes) for x in self.reads)

    def decode(self, run: Run) -> Sequence[Any]:
        """Return an answer for each row."""
        raise NotImplementedError

    def tally(self, expected: Sequence[Any], actual: Sequence[Any]) -> Array:
        return np.array(list(map(self.tally_one, expected, actual)), np.float64)

    def tally_one(self, expected: Any, actual: Any) -> Any:
        raise NotImplementedError

    def unread(self, expected: Sequence[Any], actual: Sequence[Any]) -> dict[str, Pair]:
        """Return, by their name in words, the values of its outputs that no tally looks at.

        They are [rows, channels] on the rows that matter, and are judged as signals.
        """
        return {}

    def agreement(self, totals: Array) -> Array:
        """Take summed tallies, with any leading axes. NaN means that nothing was counted."""
        return shares(totals)[..., 0]

    def quality(self, totals: Array) -> Array:
        return shares(totals)[..., -1]

    def losses(self, tallies: Array) -> Array:
        """Return how much each row has changed, so that the report can show the worst."""
        return np.asarray((tallies[:, 1] - tallies[:, 0]).sum(1))

    def count(self, totals: Array) -> float:
        """Return how many `units` were counted."""
        return float(totals[1, 0])

    def noise(self, totals: Array) -> float | None:
        """Return a fine measure of harm to rank layers by, if the outputs' own noise misleads."""
        return None

    def own_figures(self, totals: Array) -> dict[str, Any]:
        """Return the fields of `Figures` that only this task has."""
        return {}

    def flaws(self, totals: Array) -> Iterator[Flaw]:
        """Yield what limits the verdict, beside the quality."""
        yield from ()

    def is_telling(self, totals: Array) -> bool:
        """Tell whether the original's answers vary. A constant would keep those that do not."""
        return True

    def is_covered(self, totals: Array) -> bool:
        """Tell whether the samples have tried each part that could be lost unseen."""
        return True

    def in_words(self, agreement: str, totals: Array) -> str:
        return f"{agreement} of {self.count(totals):,.0f} {self.units} agree with the original"

    def remark(self, agreement: float, quality: float) -> str:
        """Explain a verdict that the agreement alone would not suggest."""
        return ", and the others were close calls" if agreement < self.good <= quality else ""

    def criterion(self, quality: float) -> str:
        reached = math.floor(10 * quality + 1e-9) / 10
        return f"{self.measure} is {reached:.1f}%, and good takes {self.good:g}% or more"

    def label_meter(self, model_label: str) -> LabelMeter | None:
        return None

    def brief(self, answer: Any) -> Any:
        """Return as much of an answer as the report shows."""
        return answer


def shares(totals: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(totals[..., 0, :] / totals[..., 1, :])


def balanced(values: Array, masses: Array, half: Array | float) -> Array:
    """Average over classes, so that a common one cannot hide the loss of the others.

    A class of the mass `half` counts half, and a rarer one less, since its share is mostly chance.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = np.where(masses > 0, masses / (masses + half), 0)
        return np.asarray((np.where(masses > 0, values, 0) * weights).sum(-1) / weights.sum(-1))
