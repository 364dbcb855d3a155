"""Ways to give some layers of a candidate more bits, those that gain most for their cost first."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from onnxq.conversion.budgeting.ranking import by_gain_per_cost, weight_shares
from onnxq.conversion.budgeting.sensitivity import ranking_samples, sensitivities
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.revision import (
    fall_back_parts,
    quantize_weight_only,
    quantized_parts,
)
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Plan, Reason
from onnxq.runtime.session import is_large

PROMOTED = Reason("accuracy", "promoted by --precision auto")
# Of the loss that `good` allows, so that other samples find the result good too.
_AIM = 0.6
# Each try leaves at most this share of the noise of the one before.
_FIRST_CUT, _CUT, _TRIES = 0.5, 0.25, 4
_PROBES, _FEWEST_SAMPLES = (24, 16), 4
# Every part costs at least this share of the mean, for its change of type.
_OVERHEAD = 0.1


@dataclass(frozen=True)
class _Widening:
    costs: Mapping[str, float]
    """By the parts that it applies to."""
    apply: Callable[[Plan, list[str]], None]
    of_weights: bool
    """Whether it removes the noise of their weights too."""


class Promotion:
    def __init__(self, start: Candidate, scorers: Scorers, widening: _Widening) -> None:
        self.start, self._scorers, self._widening = start, scorers, widening
        self._made: dict[frozenset[str], Candidate] = {frozenset(): start}

    @classmethod
    def of_activations(cls, start: Candidate, scorers: Scorers) -> "Promotion":
        """It costs time, and no bytes."""
        layers, scheme = layers_of(start.draft.model), start.scheme

        def apply(plan: Plan, names: list[str]) -> None:
            if not scheme.has_floats:
                return fall_back_parts(plan, names, scheme.fallback, PROMOTED)
            for name in names:
                quantize_weight_only(layers[name], plan, PROMOTED)
            return None

        planned = start.plan.layers.items()
        narrow = [n for n, x in planned if x.quantizes_inputs and x.precision != scheme.fallback]
        costs = {name: float(start.draft.sizes.macs[name]) for name in narrow}
        return cls(start, scorers, _Widening(costs, apply, scheme.target.kernels.fuses_as_written))

    @classmethod
    def of_weights(cls, start: Candidate, scorers: Scorers) -> "Promotion":
        """It costs bytes."""
        wider = start.scheme.wider

        def apply(plan: Plan, names: list[str]) -> None:
            fall_back_parts(plan, names, wider, PROMOTED)

        parts = quantized_parts(start.plan, wider) if start.scheme.has_floats else []
        return cls(start, scorers, _Widening(weight_shares(parts, start.draft.model), apply, True))

    @property
    def whole(self) -> Candidate:
        return self._with([*self._widening.costs])

    def applied_to(self, other: Candidate, made: Candidate) -> Candidate:
        """Return `other` with the parts promoted that are in `made`, one of the tries."""
        [names] = (names for names, one in self._made.items() if one is made)
        return other.revised(lambda plan: self._widening.apply(plan, [*names])).final()

    def tries(self, excess: float, least: float = 0) -> Iterator[Candidate]:
        """Yield ever wider ones. `excess` is that of the start, and `least` that of the whole."""
        if len(self._widening.costs) < 2 or is_large(self.start.draft.model):
            return  # Ranking holds a model in float32 and quantized at once.
        room = (_AIM - least) / max(excess - least, 1e-9)
        share = min(room, _FIRST_CUT) if room > 0 else _CUT
        noise, counts = self._noise, set[int]()
        for _ in range(_TRIES):
            ranked, left = [], math.fsum(noise.values())
            most = share * left
            for name in noise:
                if left > most:
                    ranked.append(name)
                    left -= noise[name]
            if 0 < len(ranked) < len(noise) and len(ranked) not in counts:
                counts.add(len(ranked))
                yield self._with(ranked)
            share *= _CUT

    @cached_property
    def _noise(self) -> dict[str, float]:
        """That of each part alone, in the order in which to take them."""
        costs, of_weights = self._widening.costs, self._widening.of_weights
        few = ranking_samples(self._scorers, _FEWEST_SAMPLES)
        noise = sensitivities(self.start, [*costs], few, probes=_PROBES, of_weights=of_weights)
        overhead = _OVERHEAD * (sum(costs.values()) or 1) / len(costs)
        ranked = by_gain_per_cost(noise, {name: x + overhead for name, x in costs.items()})
        return {name: noise[name] for name in ranked}

    def _with(self, names: list[str]) -> Candidate:
        if (key := frozenset(names)) not in self._made:
            revised = self.start.revised(lambda plan: self._widening.apply(plan, names))
            self._made[key] = revised.final()
        return self._made[key]
