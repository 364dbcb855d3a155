"""The samples of a graph that generates, which are prompts."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnxq.conversion.budgeting.budget import Budget
from onnxq.conversion.sampling import Sampler
from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec
from onnxq.data.split import SYNTHETIC_SAMPLES, Samples, up_to
from onnxq.generation.prompts import Prompts
from onnxq.io import progress
from onnxq.io.spool import Spool


class PromptSampler(Sampler):
    _data: Prompts

    def take(
        self, budget: Budget | None, *, has_trials: bool = False
    ) -> tuple[Samples, list[Spool[Batch]]]:
        if not self._data.is_empty:
            return super().take(budget, has_trials=has_trials)
        stops = [self._samples, self._samples + SYNTHETIC_SAMPLES]
        calibration, verification = up_to(self._data.made_up(stops[-1]), stops)
        return Samples(calibration, verification, "synthetic"), []

    def _completed(
        self, batches: Iterable[Batch], model: ir.Model, inputs: list[InputSpec]
    ) -> Iterator[Batch]:
        return iter(batches)

    def _tracked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return progress.track(batches, "Reading the samples")

    def _stand_ins(self, calibration: Spool[Batch]) -> Spool[Batch]:
        return Spool(self._data.made_up())
