"""The samples of a graph that generates: prompts to score on, and the feeds that they lead to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxq.conversion.budgeting.budget import Budget
from onnxq.conversion.replay.settings import Sampling
from onnxq.conversion.sampling import Sampler
from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec
from onnxq.data.split import SYNTHETIC_SAMPLES, Samples, up_to
from onnxq.generation.prompts import Prompts
from onnxq.generation.seat import Seat
from onnxq.io import progress
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime


@dataclass(frozen=True)
class Stage:
    seat: Seat
    prompts: Prompts


class PromptSampler(Sampler):
    def __init__(
        self,
        stage: Stage,
        model: ir.Model,
        uncut: ir.Model,
        runtime: Runtime,
        samples: int,
        replayed: Sampling | None,
    ) -> None:
        super().__init__(stage.prompts, model, uncut, runtime, samples, replayed)
        self._stage = stage

    def take(
        self, budget: Budget | None, *, has_trials: bool = False
    ) -> tuple[Samples, list[Spool[Batch]]]:
        if (prompts := self._stage.prompts).is_empty:
            stops = [self._samples, self._samples + SYNTHETIC_SAMPLES]
            calibration, verification = up_to(prompts.made_up(stops[-1]), stops)
            samples, folds = Samples(calibration, verification, "synthetic"), list[Spool[Batch]]()
        else:
            samples, folds = super().take(budget, has_trials=has_trials)
        return replace(samples, traced=self._stage.seat.feeds(samples.calibration)), folds

    def _completed(
        self, batches: Iterable[Batch], model: ir.Model, inputs: list[InputSpec]
    ) -> Iterator[Batch]:
        return progress.track(batches, "Reading the samples")

    def _stand_ins(self, calibration: Spool[Batch]) -> Spool[Batch]:
        return Spool(self._stage.prompts.made_up())
