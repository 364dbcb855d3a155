"""One conversion, from the user's file to a verified model."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import onnx_ir as ir

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.reporting.command import Command
from onnxq.analysis.reporting.page import render_page
from onnxq.analysis.score import Score
from onnxq.analysis.scoring import Scorer
from onnxq.conversion import advice
from onnxq.conversion.accounting import wide_weights_of
from onnxq.conversion.budgeting.budget import Budget, Fold
from onnxq.conversion.budgeting.keeping import keep_in_fp16
from onnxq.conversion.budgeting.mixed_precision import BudgetSearch
from onnxq.conversion.budgeting.raising import raise_sensitive_layers
from onnxq.conversion.budgeting.skipping import best_skip
from onnxq.conversion.config import ConvertConfig, RecordsConfig
from onnxq.conversion.coverage.gaps import data_warnings
from onnxq.conversion.editing.edit import Edited
from onnxq.conversion.editing.user_passes import load_pass
from onnxq.conversion.islands import float_islands
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.preparation.admission import admit, admit_to_target
from onnxq.conversion.preparation.prepare import pin_shapes
from onnxq.conversion.prompt_sampling import PromptSampler
from onnxq.conversion.quantizer import Quantized, Quantizer
from onnxq.conversion.replay.fingerprint import fingerprint_of
from onnxq.conversion.replay.replay import Replay
from onnxq.conversion.replay.settings import recorded_settings
from onnxq.conversion.result import BudgetOutcome, Conversion, Evidence
from onnxq.conversion.sampling import Sampler
from onnxq.conversion.trials import without_losing_steps
from onnxq.conversion.tuning import fastest_sound, rival_schemes
from onnxq.conversion.verification.ends import check_samples
from onnxq.conversion.verification.rules import check_rules
from onnxq.conversion.verification.verify import LABEL, Speed, speed_of, verify
from onnxq.data.source import DataSource
from onnxq.data.split import HELD_OUT_SAMPLES, Origin, Samples
from onnxq.generation.program import ONE_FILE, Program
from onnxq.generation.prompts import Prompts
from onnxq.io.atomic import write_whole
from onnxq.io.fingerprints import Unchanged
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.save import saved_size
from onnxq.passes.core.errors import OnnxqError, VerificationError
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")

# A model with float16 nodes that is below this may overflow where planning did not see it.
_SOUND_FP16_DB, _SOUND_QUANTIZED_DB = 40.0, 18.0
_WORTHWHILE_DB = 3.0
# Above this, a user's pass has only changed the order of float32 sums.
_UNCHANGED_DB = 80.0


@dataclass(frozen=True)
class Candidate:
    """A converted model that runs, with where it came from and how close it is."""

    quantizer: Quantizer
    quantized: Quantized
    score: Score


class Pipeline:
    """Making one refuses bad input. `run` does the slow work, whose steps fine-tuning uses too."""

    def __init__(
        self,
        model: ModelSource | LoadedModel,
        config: ConvertConfig,
        program: Program = ONE_FILE,
        prompts: Prompts | None = None,
    ) -> None:
        self._asked = config
        self.replay = None if config.plan is None else Replay(config)
        writes = program.writes_samples
        self.scheme = (
            self.replay.scheme if self.replay else Scheme.of(config, may_write_data=writes)
        )
        self.config = config = self.scheme.config
        if prompts:
            self.scheme = self.scheme.for_generating(decodes=program.decodes)
        self._budget = Budget(config.limits, config.metric) if config.limits else None
        self._program = program
        self.data = (
            replace(prompts, config=config)
            if prompts
            else DataSource(config, config.max_drop is not None)
        )
        self.runtime = Runtime.of(config)
        self._fallback = "fp32" if self.scheme.is_cast else self.scheme.fallback
        passes = [*map(load_pass, config.passes)]
        self._source = model if isinstance(model, LoadedModel) else load_model(model)
        self._source_data = Unchanged(self._source.files[1:])
        is_edited = passes or config.inputs or config.outputs
        if not is_edited:
            admit(self._source.model, self._source.label)
        edited = Edited(self._source, passes, config.inputs, config.outputs, self.runtime)
        self.original, self.named = edited.loaded, edited.named
        if is_edited:
            admit(self.original.model, self.original.label)
        self.fingerprint = fingerprint_of(self.original.model)
        if self.replay:
            self.replay.require_model(self.fingerprint, self.original.label)
        replayed = self.replay.sampling if self.replay else None
        sampler = PromptSampler if prompts else Sampler
        self.sampler = sampler(
            self.data, self.original.model, edited.uncut, self.runtime, config.samples, replayed
        )
        self.inputs = self.sampler.inputs
        if config.shape:
            pin_shapes(self.named.model, self.inputs)
        if self.scheme.is_integer_only:
            admit_to_target(self.named, self.original.label, self.inputs, self.scheme, self.runtime)

    def run(self) -> Conversion:
        samples, confirmations = self.sampler.take(self._budget, has_trials=not self.scheme.is_cast)
        samples = replace(samples, traced=self._program.feeds(samples.calibration))
        scorer = self.scorer_on(samples)
        fold = self._budget and Fold(scorer, self._budget)
        best = self.quantize(self.named, samples, scorer)
        if not fold:
            return self.conclude(best, scorer, samples.verified_on)
        search = BudgetSearch(best.quantizer, best.quantized, self._fallback, fold)
        found = search.confirm_on(confirmations)
        best = Candidate(best.quantizer, found.quantized, found.score)
        return self.conclude(best, found.scorer, "held-out", found.outcome)

    def start_from(self, named: Named, label: str) -> None:
        """Take the same model with other weights as the original."""
        self.named = named
        self.original = replace(self.original, model=named.model.clone(), label=label)

    def scorer_on(self, samples: Samples) -> Scorer:
        return Scorer(
            self.original,
            samples.verification,
            self.runtime,
            self.config,
            is_synthetic=samples.verified_on == "synthetic",
            uses_labels=bool(self._budget and self._budget.uses_labels),
            program=self._program,
        )

    def quantize(self, named: Named, samples: Samples, scorer: Scorer) -> Candidate:
        if self.config.io_type == "fp16":
            check_samples(named.model, chain((x.feed for x in scorer.batches), scorer.answers))
        first = self._candidate(named, self.scheme, samples, scorer)
        if not (self.config.tune and (rivals := rival_schemes(first.quantizer))):
            return first
        candidates = [first, *(self._candidate(named, x, samples, scorer) for x in rivals)]
        judge = scorer.on(samples.for_trials())
        return candidates[fastest_sound([x.quantized.model for x in candidates], judge)]

    def _candidate(
        self, named: Named, scheme: Scheme, samples: Samples, scorer: Scorer
    ) -> Candidate:
        """Where float16 between the layers breaks the model, those nodes stay float32."""
        label = self.original.label
        quantizer = Quantizer(named, label, scheme, samples, self.runtime, self.replay)
        quantized = quantizer.run()
        if not self.replay:
            quantizer, quantized = without_losing_steps(quantizer, quantized, scorer)
            quantized = raise_sensitive_layers(quantizer, quantized, scorer)
        wanted, kept = self.config.keep_fp16, self.replay.kept_in_fp16 if self.replay else 0
        if isinstance(wanted, int) and wanted > kept:
            quantized = keep_in_fp16(quantizer, quantized, wanted - kept, scorer)
        elif wanted == "auto" and not kept:
            quantized = keep_in_fp16(quantizer, quantized, None, scorer)
        plan = quantized.plan
        sound_db = _SOUND_FP16_DB if self.scheme.is_cast else _SOUND_QUANTIZED_DB
        may_retreat = set(plan.half_nodes) - set(plan.layers) and not self.replay
        floor_db = sound_db if may_retreat and plan.half_type == "fp16" else -math.inf
        score = verify(quantized.model, scorer, gives_up_db=floor_db)
        if may_retreat:
            # A fault may show in few samples. This is a decision, so calibration's may help.
            is_scarce = samples.verified_on == "held-out" and score.samples < HELD_OUT_SAMPLES
            others = [scorer.on(samples.calibration.spread(HELD_OUT_SAMPLES))] if is_scarce else []

            def least_db(model: ir.Model, own: Score, floor_db: float = -math.inf) -> float:
                more = (verify(model, x, gives_up_db=floor_db) for x in others)
                return min(x.least_db for x in (own, *more))

            reached = least_db(quantized.model, score, floor_db)
            if score.non_finite or reached < floor_db:
                cautious = quantizer.with_only_layers_in_half(quantized)
                second = verify(cautious.model, scorer)
                if least_db(cautious.model, second) > reached + _WORTHWHILE_DB:
                    quantized, score = cautious, second
                elif score.least_db < floor_db:
                    score = verify(quantized.model, scorer)
        if score.non_finite and not self._budget:
            worst = ",".join(layer.alias for layer in quantizer.worst_layers(quantized.model)[:3])
            raise VerificationError(
                f"The converted model's output {score.non_finite[0]} holds NaN or infinity where "
                "the original's is finite, so nothing was written. Pass --data that covers the "
                f"real range of the inputs, or leave layers out with --skip {worst or 'NAME'}."
            )
        return Candidate(quantizer, quantized, score)

    def conclude(
        self,
        chosen: Candidate,
        scorer: Scorer,
        verified_on: Origin,
        outcome: BudgetOutcome | None = None,
        *,
        may_differ: bool = False,
    ) -> Conversion:
        """Gather the evidence on the model to save. One that has learned labels `may_differ`."""
        self._source_data.check()
        config, scheme = self.config, self.scheme
        # The verdict and the speed are the whole chain's, once its last graph is converted.
        is_last, score = self._program.is_last, chosen.score
        if is_last or config.html is not None:
            score = scorer.with_texts(score, chosen.quantized.model, LABEL)
        warnings = [*advice.frozen_inputs(self._source.model), *self._effect_of_passes(scorer)]
        model, plan = chosen.quantized.model, chosen.quantized.plan
        plan.model = next((file.name for file in self._source.files), "")
        plan.fingerprint = self.fingerprint
        plan.settings = recorded_settings(chosen.quantizer.scheme, plan, self.sampler.record)
        warnings += check_rules(self.original.model, self.original.label, model, scheme.target)
        speed = speed_of(model, plan, scorer) if is_last else Speed()
        evidence = Evidence.of(score, speed, verified_on, self.runtime.provider)
        if verified_on == "synthetic" and not self.data.is_empty and is_last:
            warnings.append(advice.NONE_TO_SPARE)
        warnings += [*score.cautions(), *advice.cautions(plan, evidence, scheme)]
        warnings += self._budget.cautions(score.samples) if self._budget else []
        warnings += data_warnings(
            chosen.quantizer, chosen.quantized, scheme, self.inputs, self.runtime
        )
        skip = None
        if not is_last:
            logger.info("With the graphs after it as they were, %s.", score.finding)
        elif advice.is_poor(score) and not may_differ:
            if (
                searches := self._program.is_alone
            ):  # Each probe would decode, which is dear for advice.
                skip = best_skip(chosen.quantizer, chosen.quantized, score, scorer, self._fallback)
            warnings.append(advice.poor_accuracy(evidence, skip, scheme, searches))
        for warning in warnings:
            logger.warning("%s", warning)
        if config.html is not None:
            skipped = skip.aliases if skip else []
            write_whole(
                config.html, self._report(model, scorer, score, verified_on, skipped).encode()
            )
        quantizer = chosen.quantizer
        prepared = quantizer.float_model
        has_islands = plan.integer_layers and scheme.has_integer_kernels and not plan.node_formats
        return Conversion(
            self._source,
            self._source_data,
            model,
            plan,
            evidence,
            [*quantizer.warnings, *warnings],
            outcome,
            wide_weights_of(prepared, plan),
            float_islands(prepared, plan, quantizer.sizes) if has_islands else [],
            is_broken=evidence.verdict == "broken" and not may_differ,
            force=self._asked.force,
        )

    def _report(
        self, model: ir.Model, scorer: Scorer, score: Score, verified_on: Origin, skip: list[str]
    ) -> str:
        converted = LoadedModel(model, LABEL, (), saved_size(model))
        comparer = ModelComparer(scorer, converted, score, scorer.feeds(HELD_OUT_SAMPLES))
        flags = self._asked.flags(*ConvertConfig.model_fields.keys() - RecordsConfig.options())
        command = Command(self._source.files[0], flags) if flags and self._source.files else None
        return render_page(comparer, comparer.result, command, verified_on, skip)

    def _effect_of_passes(self, scorer: Scorer) -> Iterator[str]:
        """Every later figure is against the edited model, so it would hide a pass's mistake."""
        if not self.config.passes:
            return
        # A pass may be what makes the model run, or may change its inputs.
        with suppress(OnnxqError):
            score = scorer.score(self._source.model, self._source.label)
            if score.least_db < _UNCHANGED_DB:
                yield (
                    f"--pass changed the model's answers: SQNR {score.least_db:.1f} dB. "
                    "The figures of this conversion are against the model after it."
                )
