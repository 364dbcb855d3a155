"""One conversion, from the user's file to a verified model."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxq.analysis.reporting.page import report_page
from onnxq.analysis.scoring import OutputErrors
from onnxq.conversion import advice
from onnxq.conversion.as_command import as_command
from onnxq.conversion.budgeting.folds import samples_wanted, share_out
from onnxq.conversion.budgeting.judge import Judge
from onnxq.conversion.budgeting.mixed_precision import BudgetSearch
from onnxq.conversion.editing.edit import Edited
from onnxq.conversion.editing.sampling import read_for_cut
from onnxq.conversion.preparation.admission import admit
from onnxq.conversion.preparation.prepare import pin_shapes
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.conversion.replay.file import write_plan
from onnxq.conversion.replay.fingerprint import fingerprint_of
from onnxq.conversion.request import Request
from onnxq.conversion.result import BudgetOutcome, Conversion, Evidence
from onnxq.conversion.verification.verify import LABEL, Verifier
from onnxq.data.batches import Batch, Data
from onnxq.data.inputs import input_specs
from onnxq.data.split import HELD_OUT_SAMPLES, Origin, Samples, count_of, made_up_samples
from onnxq.io.atomic import check_outputs, write_whole
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.remote.urls import Location
from onnxq.io.save import saved_size
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.metadata import Record, write_record
from onnxq.runtime.named import Named

logger = logging.getLogger("onnxq")

# A model with float16 nodes that is below this may have met a hazard that planning did not see.
_SOUND_FP16_DB, _SOUND_QUANTizED_DB = 40.0, 18.0
_WORTHWHILE_DB = 3.0
# Above this, a user's pass has only changed the order of float32 sums.
_UNCHANGED_DB = 80.0


@dataclass(frozen=True)
class Candidate:
    """A narrow model that runs, with where it came from and how close it is."""

    quantizer: Quantizer
    quantized: Quantized
    outputs: OutputErrors


class Pipeline:
    """Making one refuses bad input. `run` does the slow work, whose steps fine-tuning uses too."""

    def __init__(self, model: ModelSource, request: Request) -> None:
        self._request, self._source = request, load_model(model)
        self._plan_file, self._report_file = map(request.file_to_write, ("save_plan", "html"))
        written = [*filter(None, (self._plan_file, self._report_file))]
        check_outputs(written, [*self._source.files, *request.files_read])
        self._protected = [*request.files_read, *written]
        is_edited = request.passes or request.inputs or request.outputs
        if not is_edited:
            admit(self._source.model, self._source.label)
        edited = Edited(
            self._source, request.passes, request.inputs, request.outputs, request.runtime
        )
        self.original, self.named, self._uncut = edited.loaded, edited.named, edited.uncut
        if is_edited:
            admit(self.original.model, self.original.label)
        self.fingerprint = fingerprint_of(self.original.model)
        if request.replay:
            request.replay.require_model(self.fingerprint, self.original.label)
        self._held_back: int = request.replay.settings["held_back"] if request.replay else 0
        self.inputs = input_specs(self.original.model, request.shape)
        if request.shape:
            pin_shapes(self.named.model, self.inputs)

    @property
    def calibration_count(self) -> int:
        return max(self._request.samples - self._held_back, 1)

    def run(self) -> Conversion:
        request, options = self._request, self._request.options
        samples, confirmations = self._take_samples()
        verifier = self.verifier_on(samples)
        judge = request.budget and Judge(verifier, request.budget)
        best = self.quantize(self.named, samples, verifier)
        if not judge:
            return self.conclude(best, verifier, samples.verified_on)
        wide = "fp32" if options.is_cast else options.fallback
        found = BudgetSearch(best.quantizer, best.quantized, wide, judge).confirm_on(confirmations)
        best = Candidate(best.quantizer, found.quantized, found.outputs)
        return self.conclude(best, found.verifier, "held-out", found.outcome)

    def start_from(self, named: Named, label: str) -> None:
        """Take the same model with other weights as the original."""
        self.named = named
        self.original = replace(self.original, model=named.model.clone(), label=label)

    def protect(self, files: Iterable[Location]) -> None:
        """Name further files that the result must not be saved over."""
        self._protected += files

    def read(self, data: Data, stops: list[int]) -> list[Spool[Batch]]:
        """Return the samples up to each of `stops`."""
        request = self._request
        return read_for_cut(data, self.inputs, self._uncut, stops, request.resize, request.runtime)

    def verifier_on(self, samples: Samples) -> Verifier:
        model, label = self.original.model, self.original.label
        return Verifier.of(model, label, samples.verification, self._request.runtime)

    def quantize(self, named: Named, samples: Samples, verifier: Verifier) -> Candidate:
        request = self._request
        quantizer = Quantizer(
            named, self.original.label, request.options, samples, request.runtime, request.replay
        )
        return Candidate(quantizer, *self._sound_model(quantizer, verifier))

    def conclude(
        self,
        chosen: Candidate,
        verifier: Verifier,
        verified_on: Origin,
        outcome: BudgetOutcome | None = None,
        *,
        may_differ: bool = False,
    ) -> Conversion:
        """Gather the evidence on the model to save. One that has learned labels `may_differ`."""
        request, options = self._request, self._request.options
        quantizer, outputs = chosen.quantizer, chosen.outputs
        warnings = [*advice.frozen_inputs(self._source.model), *self._effect_of_passes(verifier)]
        model, plan = chosen.quantized.model, chosen.quantized.plan
        plan.model = next((file.name for file in self._source.files), "")
        plan.fingerprint = self.fingerprint
        plan.settings = request.settings_for(plan, self._held_back)
        aliases = {name: layer.alias for name, layer in plan.layers.items()}
        write_record(model, Record(options.precision, aliases, quantizer.rescalings, plan.target))

        verdict = verifier.conclude(model, plan, outputs)
        count = count_of(verifier.reference.batches)
        evidence = Evidence.of(verdict, count, verified_on, request.runtime.provider)
        warnings += [*outputs.cautions(), *advice.cautions(plan, evidence, options)]
        warnings += request.budget.cautions(count) if request.budget else []
        if advice.is_poor(evidence) and not may_differ:
            warnings.append(advice.poor_accuracy(evidence, quantizer.worst_layers(model), options))
        for warning in warnings:
            logger.warning("%s", warning)
        if self._report_file:
            write_whole(self._report_file, self._report(model, verifier, verified_on).encode())
        if self._plan_file:
            write_plan(plan, self._plan_file)
        return Conversion(self._source, self._protected, model, plan, evidence, warnings, outcome)

    def _report(self, model: ir.Model, verifier: Verifier, verified_on: Origin) -> str:
        converted = LoadedModel(model, LABEL, (), saved_size(model))
        batches = verifier.reference.batches.spread(HELD_OUT_SAMPLES)
        command = as_command(next(iter(self._source.files), None), self._request)
        return report_page(
            self.original,
            converted,
            batches,
            verifier.runtime,
            verified_on=verified_on,
            command=command,
        )

    def _take_samples(self) -> tuple[Samples, list[Spool[Batch]]]:
        """Also return the folds that confirm a budget."""
        request, budget = self._request, self._request.budget
        if request.data is None:
            return made_up_samples(self.original.model, self.inputs, request.runtime), []
        count = self.calibration_count
        stops = [count, count + (samples_wanted(budget) if budget else HELD_OUT_SAMPLES)]
        calibration, rest = self.read(request.data, stops)
        if budget is None:
            return Samples.of(calibration, rest), []
        folds = share_out(calibration, rest, budget, is_replay=request.replay is not None)
        if (kept := count_of(folds.samples.calibration)) < count_of(calibration):
            self._held_back = request.samples - kept
            logger.info("Calibrating on %d samples, which leaves some to confirm the budget.", kept)
        return folds.samples, folds.confirmations

    def _effect_of_passes(self, verifier: Verifier) -> Iterator[str]:
        """Every later figure is against the edited model, so it would hide a pass's mistake."""
        source = self._source
        if not self._request.passes:
            return
        # A pass may be what makes the model run, or may change its inputs.
        with suppress(OnnxqError):
            errors = verifier.reference.measure(verifier.runtime.open(source.model, source.label))
            if errors.by_name and errors.worst.rank < _UNCHANGED_DB:
                yield (
                    f"--pass changed the model's answers: SQNR {errors.worst.rank:.1f} dB. "
                    "The figures of this conversion are against the model after it."
                )

    def _sound_model(
        self, quantizer: Quantizer, verifier: Verifier
    ) -> tuple[Quantized, OutputErrors]:
        """Narrow the model. Where float16 between the layers breaks it, keep those nodes wide."""
        quantized = quantizer.run()
        outputs, plan = verifier.check_outputs(quantized.model), quantized.plan
        sound_db = _SOUND_FP16_DB if plan.precision == "fp16" else _SOUND_QUANTizED_DB
        is_doubtful = outputs.non_finite or (
            plan.half_type == "fp16" and outputs.worst.rank < sound_db
        )
        if is_doubtful and set(plan.half_nodes) - set(plan.layers) and not self._request.replay:
            cautious = quantizer.with_only_layers_halved(quantized)
            second = verifier.check_outputs(cautious.model)
            if second.worst.rank > outputs.worst.rank + _WORTHWHILE_DB:
                quantized, outputs = cautious, second
        if outputs.non_finite and not self._request.budget:
            worst = ",".join(layer.alias for layer in quantizer.worst_layers(quantized.model)[:3])
            raise VerificationError(
                f"The converted model's output {outputs.non_finite[0]} holds NaN or infinity where "
                "the original's is finite, so nothing was written. Pass --data that covers the "
                f"real range of the inputs, or leave layers out with --skip {worst or 'NAME'}."
            )
        return quantized, outputs
