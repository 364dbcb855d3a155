"""Taking the samples of a conversion: some to calibrate on, and others to score on."""

import logging
import sys
from dataclasses import replace
from itertools import chain, islice

import onnx_ir as ir

from onnxq.conversion.budgeting.budget import Budget
from onnxq.conversion.budgeting.folds import fewest_held_out, samples_wanted, share_out
from onnxq.conversion.editing.cut import feeds_at
from onnxq.conversion.editing.sampling import is_for_uncut
from onnxq.conversion.replay.settings import Sampling
from onnxq.data.batches import Batch
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.source import DataSource
from onnxq.data.split import (
    HELD_OUT_SAMPLES,
    Samples,
    count_of,
    held_back,
    made_up_samples,
    parted,
    share_of,
)
from onnxq.data.streams import unchanging, with_states, without_states
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")


class Sampler:
    """Notes how it took the samples. Given those notes, it takes the same ones again."""

    def __init__(
        self,
        data: DataSource,
        model: ir.Model,
        uncut: ir.Model,
        runtime: Runtime,
        samples: int,
        replayed: Sampling | None,
    ) -> None:
        self._data, self._model, self._uncut, self._runtime = data, model, uncut, runtime
        self._samples, self._is_replay = samples, replayed is not None
        self.inputs = data.inputs_of(model)
        self.draw = Draw(replayed.drawn_from if replayed else None)
        self._held_back = replayed.held_back if replayed else 0
        self._carried = list(replayed.carried) if replayed else []

    @property
    def calibration_count(self) -> int:
        return max(self._samples - self._held_back, 1)

    @property
    def record(self) -> Sampling:
        return Sampling(
            held_back=self._held_back, drawn_from=self.draw.span or 0, carried=tuple(self._carried)
        )

    def take(self, budget: Budget | None) -> tuple[Samples, list[Spool[Batch]]]:
        """Also return the folds that confirm a budget."""
        if self._data.is_empty:
            return made_up_samples(self._model, self.inputs, self._runtime), []
        count, spare = (
            self.calibration_count,
            samples_wanted(budget) if budget else HELD_OUT_SAMPLES,
        )
        calibration, rest = self._read([count, count + spare])
        calibration, held_out = self._hold_out(calibration, rest, budget)
        if budget:
            return share_out(calibration, held_out, budget)
        if not len(held_out):
            made_up = made_up_samples(self._model, self.inputs, self._runtime)
            return replace(made_up, calibration=calibration), []
        return Samples(calibration, held_out, "held-out"), []

    def read_all(self) -> Spool[Batch]:
        """Return every sample in the data's own order, with the states that the data gives."""
        return self._read([sys.maxsize], is_drawn=False)[0]

    def _hold_out(
        self, calibration: Spool[Batch], rest: Spool[Batch], budget: Budget | None
    ) -> tuple[Spool[Batch], Spool[Batch]]:
        """Return both again, where calibration gives some up if too few are to spare."""
        if len(calibration) + len(rest) == 1 and (self._held_back or not self._is_replay):
            self._held_back = max(self._samples - 1, 1)
            self.draw.order(1)  # Even a generator's length is known by now.
            return parted(calibration[0], self.inputs, self.draw.within(0))
        if self._is_replay:  # A plan's scales have seen all of its calibration samples.
            return calibration, rest
        total = count_of(calibration) + count_of(rest)
        wanted = fewest_held_out(total) if budget else (share_of(total), 1)
        kept, rest = held_back(calibration, rest, *wanted)
        if len(kept) < len(calibration):
            self._held_back = self._samples - (count := count_of(kept))
            logger.info("Only %d samples calibrate, which leaves some to score on.", count)
        return kept, rest

    def _read(self, stops: list[int], *, is_drawn: bool = True) -> list[Spool[Batch]]:
        """Return the samples up to each of `stops`, as the model that is converted takes them."""
        data, is_uncut = is_for_uncut(self._data, self.inputs, self._uncut)
        model = self._uncut if is_uncut else self._model
        inputs = input_specs(model) if is_uncut else self.inputs
        parts = self._drawn(data, inputs, stops) if is_drawn else data.parts(inputs, stops)
        if not (is_uncut or any(spec.fed_by for spec in inputs)):
            return parts
        batches = without_states(chain(*parts), self._carried if is_drawn else ())
        batches = with_states(batches, inputs, lambda: self._runtime.open(model, "the original"))
        if is_uncut:
            batches = feeds_at(model, [spec.name for spec in self.inputs], batches, self._runtime)
        return [Spool(islice(batches, len(part))) for part in parts]

    def _drawn(
        self, data: DataSource, inputs: list[InputSpec], stops: list[int]
    ) -> list[Spool[Batch]]:
        """Data that does not move a state is a stream, which must keep its order."""
        parts = data.parts(inputs, stops, self.draw)
        if not self._is_replay:
            self._carried = unchanging(chain(*parts), [x.name for x in inputs if x.fed_by])
            if self._carried and self.draw.span:
                self.draw = IN_ORDER
                return data.parts(inputs, stops)
        return parts
