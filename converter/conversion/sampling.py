"""Taking the samples of a conversion: some to calibrate on, and others to score on."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.conversion.budgeting.budget import Budget
from onnxq.conversion.budgeting.folds import fewest_held_out, samples_wanted, share_out
from onnxq.conversion.editing.cut import feeds_at
from onnxq.conversion.editing.sampling import is_for_uncut
from onnxq.conversion.replay.settings import Sampling
from onnxq.data.batches import Batch
from onnxq.data.draw import Draw
from onnxq.data.inputs import InputSpec, default_specs, input_specs
from onnxq.data.source import DataSource
from onnxq.data.split import (
    HELD_OUT_SAMPLES,
    MOST_SCORED_SAMPLES,
    SYNTHETIC_SAMPLES,
    TRIAL_SAMPLES,
    Samples,
    count_of,
    doubling,
    held_back,
    lacking_for_trials,
    moved,
    parted,
    share_of,
    up_to,
)
from onnxq.data.streams import (
    as_states,
    may_stream,
    resting_states,
    with_lead_ins,
    with_states,
    without_states,
)
from onnxq.data.synthetic import shuffled, synthetic_batches
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, is_array, name_of
from onnxq.runtime.session import Runtime, Session

logger = logging.getLogger("onnxq")

# A stream can only be run from its start, so it is drawn from so many steps beyond `samples`.
_FURTHER_STEPS = 512
# Made-up inputs that give outputs so many times larger have left the range that was calibrated.
_MOST_GROWTH = 100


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
        defaults: Feed | None = None,
    ) -> None:
        """Every sample gets the `defaults` that it does not override."""
        self._defaults = defaults or {}
        data = replace(data, defaults=default_specs(uncut, self._defaults))
        self._data, self._model, self._uncut, self._runtime = data, model, uncut, runtime
        self._samples, self._is_replay = samples, replayed is not None
        self.inputs = data.inputs_of(model)
        self.draw = Draw(replayed.drawn_from if replayed else None)
        self._held_back = replayed.held_back if replayed else 0
        self._for_trials = replayed.trial_samples if replayed else 0
        self._carried = list(replayed.carried) if replayed else []

    @property
    def calibration_count(self) -> int:
        return max(self._samples - self._held_back, 1)

    @property
    def record(self) -> Sampling:
        return Sampling(
            held_back=self._held_back,
            trial_samples=self._for_trials,
            drawn_from=self.draw.span or 0,
            carried=tuple(self._carried),
            optional=tuple(self._defaults),
        )

    def take(
        self, budget: Budget | None, *, has_trials: bool = False
    ) -> tuple[Samples, list[Spool[Batch]]]:
        """Also return the folds that confirm a budget. For trials, calibration may give some up."""
        if self._data.is_empty:
            return Samples(self._made_up(seed=0), self._made_up(seed=1), "synthetic"), []
        count = self.calibration_count
        scored = count + (samples_wanted(budget) if budget else HELD_OUT_SAMPLES)
        stops = [count, scored, scored + TRIAL_SAMPLES]
        further, stream = self._read(stops)
        calibration, rest, spare = up_to(self._tracked(further), stops)
        drawn = len(calibration)
        calibration, held_out = self._hold_out(calibration, rest, budget)
        if has_trials and not self._is_replay:
            self._for_trials = lacking_for_trials(calibration, spare)
        calibration, spare = moved(calibration, spare, self._for_trials)
        if len(calibration) < drawn:
            kept = count_of(calibration)
            logger.info("Only %d samples calibrate, which leaves some to score on.", kept)
        samples, folds = Samples(calibration, held_out, "held-out"), list[Spool[Batch]]()
        if budget:
            samples, folds = share_out(calibration, held_out, budget)
        elif not len(held_out):
            samples = Samples(calibration, self._stand_ins(calibration), "synthetic")
        if stream:
            as_used = partial(with_lead_ins, stream=stream)
            led_in, *folds = map(as_used, (samples.verification, *folds))
            samples = replace(samples, verification=led_in, as_used=as_used)
        parts = _led_in(further, stream) if stream else doubling(further)
        return replace(samples, spare=spare, further=parts, rest=further), folds

    def read_all(self) -> Spool[Batch]:
        """Return every sample in the data's own order, with the states that the data gives."""
        data, model, inputs = self._fitting()
        return Spool(self._completed(data.batches(inputs), model, inputs))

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
            self._held_back = self._samples - count_of(kept)
        return kept, rest

    def _read(self, stops: list[int]) -> tuple[Iterator[Batch], Spool[Batch] | None]:
        """Return batches that end at each of `stops`, and the stream if they are steps of one."""
        data, model, inputs = self._fitting()
        completed = partial(self._completed, model=model, inputs=inputs)
        stream = None
        if data.recorded:  # It shows what the program carried, so there is nothing to guess.
            if states := data.recorded.stored.states:
                logger.info("Carrying %s as the program did.", ", ".join(map(repr, states)))
                stream = Spool(completed(data.batches(inputs)))
        elif may_stream(inputs, model):
            [start] = data.parts(inputs, [self._samples + _FURTHER_STEPS])
            if not self._is_replay:
                self._carried = resting_states(start, inputs, model)
            if self._carried:
                paired = as_states(inputs, self._carried, model)
                stream = Spool(completed(without_states(start, self._carried), inputs=paired))
            elif data.is_generator:
                return completed(start), None
        if stream is not None:
            return map(stream.__getitem__, self.draw.order(len(stream))), stream
        return completed(data.batches(inputs, stops=stops, draw=self.draw)), None

    def _tracked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches

    def _fitting(self) -> tuple[DataSource, ir.Model, list[InputSpec]]:
        """Return the data, with the model that it is for and that one's inputs."""
        data, is_uncut = is_for_uncut(self._data, self.inputs, self._uncut)
        if is_uncut:
            return data, self._uncut, input_specs(self._uncut)
        return data, self._model, self.inputs

    def _completed(
        self, batches: Iterable[Batch], model: ir.Model, inputs: list[InputSpec]
    ) -> Iterator[Batch]:
        """Add the states that are left out, and run the part that was cut off."""
        batches = with_states(batches, inputs, lambda: self._runtime.open(model, "the original"))
        names = [spec.name for spec in self.inputs]
        if model is not self._model:
            batches = feeds_at(model, names, batches, self._runtime)
        return map(self._with_defaults, batches)

    def _with_defaults(self, batch: Batch) -> Batch:
        every = self._defaults | batch.feed
        names = [name_of(value) for value in self._model.graph.inputs if value.name in every]
        return replace(batch, feed={x: every[x] for x in names}) if self._defaults else batch

    def _made_up(self, seed: int) -> Spool[Batch]:
        """Calibration and verification each have a seed."""
        model, inputs = self._model, self.inputs
        batches = synthetic_batches(model, inputs, SYNTHETIC_SAMPLES, seed, self._runtime)
        return Spool(map(self._with_defaults, batches))

    def _stand_ins(self, calibration: Spool[Batch]) -> Spool[Batch]:
        """Return made-up inputs if the model takes them as it does the real ones."""
        real = calibration.spread(SYNTHETIC_SAMPLES)
        with suppress(OnnxqError):  # Guesses do not fit inputs that depend on each other.
            made_up = self._made_up(seed=1)
            session = self._runtime.open_as_written(self._model, "the original")
            if _output_peak(session, made_up) <= _MOST_GROWTH * _output_peak(session, real):
                return made_up
        return Spool(map(shuffled, real))


def _led_in(steps: Iterator[Batch], stream: Spool[Batch]) -> Iterator[Spool[Batch]]:
    """A run starts at the start of the stream, so one part takes all the steps that may count."""
    [part] = up_to(steps, [MOST_SCORED_SAMPLES - HELD_OUT_SAMPLES])
    yield with_lead_ins(part, stream)


def _output_peak(session: Session, batches: Iterable[Batch]) -> float:
    """Return the largest finite magnitude, and at least 1."""
    outputs = (output for batch in batches for output in session.run(batch.feed))
    floats = (x for x in outputs if is_array(x, "f"))
    return max((float(np.abs(x).max(initial=1, where=np.isfinite(x))) for x in floats), default=1)
