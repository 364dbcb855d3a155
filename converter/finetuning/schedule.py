"""What happens at each step of training."""

import math
from dataclasses import dataclass

_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Phase:
    """What a step does besides learning weights. The default suits an evaluation."""

    observes: bool = False
    learns_scales: bool = False
    updates_norms: bool = False


@dataclass(frozen=True)
class Schedule:
    """Steps count from 0, and each `_from` is the first step at which something holds."""

    steps: int
    round_from: int
    """Equal to `steps` in a run that never quantizes."""
    observe_from: int
    observe_until: int
    learn_scales_from: int
    freeze_bn_from: int
    batch_size: int
    batch_factor: int
    eval_every: int

    @property
    def float_steps(self) -> range:
        return range(self.round_from)

    @property
    def quantized_steps(self) -> range:
        return range(self.round_from, self.steps)

    def phase(self, step: int) -> Phase:
        return Phase(
            observes=self.observe_from <= step < self.observe_until,
            learns_scales=step >= self.learn_scales_from,
            updates_norms=step < self.freeze_bn_from,
        )

    def positions(self, step: int) -> range:
        """Return the places of a step's samples in the endless, shuffled stream of them."""
        return range(self._drawn_before(step), self._drawn_before(step + 1))

    def rate_share(self, step: int) -> float:
        """Return the multiple of the learning rate: a warm-up and a cosine in each stage."""
        is_quantized = step >= self.round_from
        stage = self.quantized_steps if is_quantized else self.float_steps
        done = step - stage.start
        warmth = min((done + 1) / math.ceil(_WARM_UP_SHARE * len(stage)), 1)
        decay = (1 + math.cos(math.pi * done / len(stage))) / 2
        return warmth * decay * (self.batch_factor if is_quantized else 1)

    def is_evaluated(self, done: int) -> bool:
        """Tell whether an evaluation and a checkpoint follow this many steps."""
        return done % self.eval_every == 0 or done in (self.round_from, self.steps)

    def _drawn_before(self, step: int) -> int:
        return self.batch_size * (step + (self.batch_factor - 1) * max(step - self.round_from, 0))
