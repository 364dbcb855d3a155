"""One conversion, from the user's file to a verified model."""

import logging
from collections.abc import Iterator
from contextlib import suppress

import onnx_ir as ir

from onnxq.budgeting.folds import samples_wanted, share_out
from onnxq.budgeting.judge import Judge
from onnxq.data.batches import Batch
from onnxq.data.inputs import input_specs
from onnxq.data.split import HELD_OUT_SAMPLES, Origin, Samples, count_of, made_up_samples
from onnxq.editing.edit import Edited
from onnxq.files.atomic import check_outputs, write_whole
from onnxq.files.load import LoadedModel, ModelSource, load_model
from onnxq.files.save import saved_size
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.passes.core.metadata import Record, write_record
from onnxq.pipeline import advice
from onnxq.pipeline.as_command import as_command
from onnxq.pipeline.budgeted import BudgetSearch
from onnxq.pipeline.narrowing import Narrowed, Narrowing
from onnxq.pipeline.request import Request
from onnxq.pipeline.result import Conversion, Evidence
from onnxq.pipeline.sampling import read_for_cut
from onnxq.plans.file import write_plan
from onnxq.plans.fingerprint import fingerprint_of
from onnxq.preparation.admission import admit
from onnxq.preparation.prepare import pin_shapes
from onnxq.reporting.page import report_page
from onnxq.spool import Spool
from onnxq.verification.outputs import OutputErrors
from onnxq.verification.verify import LABEL, Verifier

logger = logging.getLogger("onnxq")

# A model with float16 nodes that is below this may have met a hazard that planning did not see.
_SOUND_FP16_DB, _SOUND_QUANTISED_DB = 40.0, 18.0
_WORTHWHILE_DB = 3.0
# Above this, a user's pass has only changed the order of float32 sums.
_UNCHANGED_DB = 80.0


class Job:
    """Making one refuses bad input. `run` does the slow work."""

    def __init__(self, model: ModelSource, request: Request) -> None:
        self._request, self._source = request, load_model(model)
        self._plan_file, self._report_file = map(request.file_to_write, ("save_plan", "html"))
        self._files_written = [*filter(None, (self._plan_file, self._report_file))]
        check_outputs(self._files_written, [*self._source.files, *request.files_read])
        is_edited = request.passes or request.inputs or request.outputs
        if not is_edited:
            admit(self._source.model, self._source.label)
        self._edited = Edited(
            self._source, request.passes, request.inputs, request.outputs, request.runtime
        )
        self._original = self._edited.loaded
        if is_edited:
            admit(self._original.model, self._original.label)
        self._fingerprint = fingerprint_of(self._original.model)
        if request.replay:
            request.replay.require_model(self._fingerprint, self._original.label)
        self._held_back: int = request.replay.settings["held_back"] if request.replay else 0
        self._inputs = input_specs(self._original.model, request.shape)
        if request.shape:
            pin_shapes(self._edited.named.model, self._inputs)

    def run(self) -> Conversion:
        request, options = self._request, self._request.options
        original, (samples, confirmations) = self._original, self._take_samples()
        verifier = Verifier.of(
            original.model, original.label, samples.verification, request.runtime
        )
        judge = request.budget and Judge(verifier, request.budget)
        warnings = [*advice.frozen_inputs(self._source.model), *self._effect_of_passes(verifier)]
        narrowing = Narrowing(
            self._edited.named,
            self._original.label,
            options,
            samples,
            request.runtime,
            request.replay,
        )
        narrowed, outputs = self._sound_model(narrowing, verifier)
        verified_on, outcome = samples.verified_on, None
        if judge:
            wide = "fp32" if options.is_cast else options.fallback
            found = BudgetSearch(narrowing, narrowed, wide, judge).confirm_on(confirmations)
            narrowed, verifier, outputs = found.narrowed, found.verifier, found.outputs
            verified_on, outcome = "held-out", found.outcome

        model, plan = narrowed.model, narrowed.plan
        plan.model = next((file.name for file in self._source.files), "")
        plan.fingerprint = self._fingerprint
        plan.settings = request.settings_for(plan, self._held_back)
        aliases = {name: layer.alias for name, layer in plan.layers.items()}
        write_record(model, Record(options.precision, aliases, narrowing.rescalings, plan.target))

        verdict = verifier.conclude(model, plan, outputs)
        count = count_of(verifier.reference.batches)
        evidence = Evidence.of(verdict, count, verified_on, request.runtime.provider)
        warnings += [*outputs.cautions(), *advice.cautions(plan, evidence, options)]
        warnings += request.budget.cautions(count) if request.budget else []
        if advice.is_poor(evidence):
            warnings.append(advice.poor_accuracy(evidence, narrowing.worst_layers(model), options))
        for warning in warnings:
            logger.warning("%s", warning)
        if self._report_file:
            write_whole(self._report_file, self._report(model, verifier, verified_on).encode())
        if self._plan_file:
            write_plan(plan, self._plan_file)
        protected = [*request.files_read, *self._files_written]
        return Conversion(self._source, protected, model, plan, evidence, warnings, outcome)

    def _report(self, model: ir.Model, verifier: Verifier, verified_on: Origin) -> str:
        converted = LoadedModel(model, LABEL, (), saved_size(model))
        batches = verifier.reference.batches.spread(HELD_OUT_SAMPLES)
        command = as_command(next(iter(self._source.files), None), self._request)
        return report_page(
            self._original,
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
            return made_up_samples(self._original.model, self._inputs, request.runtime), []
        count = max(request.samples - self._held_back, 1)
        stops = [count, count + (samples_wanted(budget) if budget else HELD_OUT_SAMPLES)]
        calibration, rest = read_for_cut(
            request.data, self._inputs, self._edited.uncut, stops, request.resize, request.runtime
        )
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
        self, narrowing: Narrowing, verifier: Verifier
    ) -> tuple[Narrowed, OutputErrors]:
        """Narrow the model. Where float16 between the layers breaks it, keep those nodes wide."""
        narrowed = narrowing.run()
        outputs, plan = verifier.check_outputs(narrowed.model), narrowed.plan
        sound_db = _SOUND_FP16_DB if plan.precision == "fp16" else _SOUND_QUANTISED_DB
        is_doubtful = outputs.non_finite or (
            plan.half_type == "fp16" and outputs.worst.rank < sound_db
        )
        if is_doubtful and set(plan.half_nodes) - set(plan.layers) and not self._request.replay:
            cautious = narrowing.with_only_layers_halved(narrowed)
            second = verifier.check_outputs(cautious.model)
            if second.worst.rank > outputs.worst.rank + _WORTHWHILE_DB:
                narrowed, outputs = cautious, second
        if outputs.non_finite and not self._request.budget:
            worst = ",".join(layer.alias for layer in narrowing.worst_layers(narrowed.model)[:3])
            raise VerificationError(
                f"The converted model's output {outputs.non_finite[0]} holds NaN or infinity where "
                "the original's is finite, so nothing was written. Pass --data that covers the "
                f"real range of the inputs, or leave layers out with --skip {worst or 'NAME'}."
            )
        return narrowed, outputs
