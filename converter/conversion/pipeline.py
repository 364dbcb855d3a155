"""One conversion, from the user's file to a verified model."""

import logging
import time
from dataclasses import replace
from itertools import chain

import onnx_ir as ir

from onnxq.analysis.comparison.layers import LayerComparer, worst_first
from onnxq.analysis.scoring import Scorer
from onnxq.conversion.advice import NO_FRESH_SAMPLES
from onnxq.conversion.auto.judge import Judge
from onnxq.conversion.auto.search import Search
from onnxq.conversion.budgeting.bits import TooLargeError
from onnxq.conversion.budgeting.budget import Budget, Fold
from onnxq.conversion.budgeting.mixed_precision import BudgetSearch
from onnxq.conversion.budgeting.size import within_size
from onnxq.conversion.calibration.observe import Observer
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.conclusion import conclude
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.draft import Draft
from onnxq.conversion.original import Original
from onnxq.conversion.preparation.admission import admit_to_target
from onnxq.conversion.preparation.prepare import pin_shapes, prepare_for
from onnxq.conversion.prompt_sampling import PromptSampler
from onnxq.conversion.recipe import Recipe, recipe_for
from onnxq.conversion.replay.settings import recorded_settings
from onnxq.conversion.result import Attempt, Conversion
from onnxq.conversion.sampling import Sampler
from onnxq.conversion.steps.selection import excluded_nodes
from onnxq.conversion.verification.ends import check_samples
from onnxq.data.source import DataSource
from onnxq.data.split import Samples
from onnxq.generation.program import ONE_FILE, Program
from onnxq.generation.prompts import Prompts
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.io.logs import recorded_warnings
from onnxq.io.save import most_saved_size
from onnxq.passes.core.defaults import with_defaults
from onnxq.passes.core.errors import VerificationError
from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.weights import constants_of, find_ties, is_weight, size_of
from onnxq.runtime.exposed import with_layers_of
from onnxq.runtime.named import Named
from onnxq.runtime.session import Runtime

logger = logging.getLogger("onnxq")

_RANKING_SAMPLES = 16


class Pipeline:
    """Making one refuses bad input. `run` does the slow work, whose parts fine-tuning uses too."""

    def __init__(
        self,
        source: ModelSource | LoadedModel,
        config: ConvertConfig,
        program: Program = ONE_FILE,
        prompts: Prompts | None = None,
    ) -> None:
        self.asked, self._program, self._warnings = config, program, list[str]()
        self._began = time.perf_counter()
        self.recipe = recipe = self._recipe_for(config)
        self.config = config = recipe.scheme.config
        self._budget = Budget(config.limits, config.metric) if config.limits else None
        self.data = (
            replace(prompts, config=config)
            if prompts
            else DataSource(config, config.max_drop is not None)
        )
        self.runtime = Runtime.of(config, self.asked.cpu)
        replayed = recipe.replay.sampling if recipe.replay else None
        optional = () if prompts else replayed.optional if replayed else None
        self.original = original = Original(source, config, self.runtime, optional)
        model, label = original.loaded.model, original.loaded.label
        if recipe.replay:
            recipe.replay.require_model(original.fingerprint, label)
        kind = PromptSampler if prompts else Sampler
        self.sampler = kind(
            replace(self.data, models=[original.source]),
            model,
            original.uncut,
            self.runtime,
            config.samples,
            replayed,
            original.defaults,
        )
        self.inputs = self.sampler.inputs
        if config.shape:
            pin_shapes(original.named.model, self.inputs)
        admit_to_target(original.named, label, self.inputs, recipe.scheme, self.runtime)

    def run(self, max_size: int | None = None, *, may_take_more: bool = False) -> Conversion:
        """A graph of a folder has a share of the size. It `may_take_more` if later ones pay."""
        samples, folds = self.sampler.take(self._budget, has_trials=not self.recipe.scheme.is_cast)
        scorers = self.scorers_on(samples)
        fold = self._budget and Fold(scorers.held_out.at("search"), self._budget)
        if self.asked.is_auto:
            best, scorers, attempts = self._choose(scorers)
        elif self.asked.max_size:
            asked = self.asked.but(max_size=max_size or self.asked.max_size)
            best, attempts = self._fit_in_size(asked, scorers, may_take_more), []
            self.size = self.size_of(best.draft, best.model)
        else:
            best, attempts = self.convert(self.original.named, scorers, self.recipe), []
        outcome = None
        if fold:
            best, scorer, outcome = BudgetSearch(best, fold).confirm_on(folds)
            for warning in fold.budget.cautions(best.score(scorer).samples):
                self._warn(warning)
            samples = replace(samples, verified_on="held-out", further=())
            scorers = replace(scorers, samples=samples, held_out=scorer)
        result = self.conclude(best, scorers)
        result.budget, result.candidates = outcome, attempts
        return result

    def _choose(self, scorers: Scorers) -> tuple[Candidate, Scorers, list[Attempt]]:
        """Also return the scorers of the verdict, whose samples had no say."""
        judge, named = Judge(scorers, has_budget=bool(self._budget)), self.original.named

        def convert(precision: str) -> Candidate:
            recipe = self._recipe_for(self.asked.but(precision=precision))
            return self.convert(named, judge.for_search, recipe)

        search = Search(judge, self.convert(named, judge.for_search, self.recipe), convert)
        # A budget confirms by itself, and a later graph may still change the program's answers.
        best, attempts = search.run(takes_verdict=self._program.is_last and not self._budget)
        if not self._budget:
            _require_finite(best, judge.for_verdict)
        if judge.is_out_of_samples:
            self._warn(NO_FRESH_SAMPLES)
        return best, judge.for_verdict, attempts

    def _fit_in_size(self, asked: ConvertConfig, scorers: Scorers, may_grow: bool) -> Candidate:
        def convert(config: ConvertConfig) -> Candidate:
            recipe = self._recipe_for(config)
            # fp16 layers take a run of all samples, so only if there is room beyond 8 bits.
            if (config.max_size or 0) > weights and not (recipe.replay or config.fallback):
                own = recipe.scheme
                takes_fp16 = not own.is_cast and "fp16" in own.target.placement.fallbacks
                recipe = replace(recipe, scheme=replace(own, has_fp16_layers=takes_fp16))
            return self.convert(self.original.named, scorers, recipe)

        scheme, weights = self.recipe.scheme, self.count_weights()
        try:
            return within_size(asked, scheme, weights, convert)
        except TooLargeError as error:
            if not may_grow:
                raise
            return within_size(asked.but(max_size=error.size), scheme, weights, convert)

    def count_weights(self) -> int:
        """Return how many the result will store, at least."""
        model = self.original.named.model
        copies = {value for value, tie in find_ties(model).items() if tie.source is not value}
        return sum(size_of(x) for x in constants_of(model) if is_weight(x) and x not in copies)

    def size_of(self, draft: Draft, model: ir.Model) -> int:
        """Return the bytes that a conversion of the draft adds to the result."""
        external = self.original.source.has_external_data
        return most_saved_size(with_defaults(model, self.original.defaults), external=external)

    def _warn(self, warning: str) -> None:
        logger.warning("%s", warning)
        self._warnings.append(warning)

    def _recipe_for(self, config: ConvertConfig) -> Recipe:
        recipe = recipe_for(config, may_write_data=self._program.writes_samples)
        if self._program.is_alone:
            return recipe
        return replace(recipe, scheme=recipe.scheme.for_generating(decodes=self._program.decodes))

    def scorers_on(self, samples: Samples) -> Scorers:
        scorer = Scorer(
            self.original.loaded,
            samples.verification,
            self.runtime,
            self.config,
            is_synthetic=samples.verified_on == "synthetic",
            uses_labels=bool(self._budget and self._budget.uses_labels),
            program=self._program,
        )
        if self.config.io_type == "fp16":
            feeds = (batch.feed for batch in scorer.batches)
            check_samples(self.original.named.model, chain(feeds, scorer.answers))
        has_host = self.recipe.scheme.target.backend.host or self.runtime.plugin
        return Scorers(samples, self.inputs, scorer, bool(has_host))

    def convert(self, named: Named, scorers: Scorers, recipe: Recipe) -> Candidate:
        scheme, label = recipe.scheme, self.original.loaded.label
        excluded_nodes(named, scheme)  # It refuses a name that the model lacks, before any work.
        feeds = self._program.feeds(scorers.samples.calibration)
        defaults = self.original.defaults
        observer = Observer(self.runtime, label, scheme.steps.padding_mask, feeds, defaults)
        with recorded_warnings() as warnings:
            draft = Draft(
                prepare_for(named, scheme, observer), named, scheme, observer, self.size_of
            )
            best = Candidate.of(draft.follow(recipe.steps))
        self._warnings += (warning for warning in warnings if warning not in self._warnings)
        del draft  # A refinement may make another, and both would be in memory.
        for refine in recipe.refinements:
            best = refine(best, scorers.emulated)
        best = best.final()
        if not (self._budget or self.asked.is_auto):
            _require_finite(best, scorers)
        self.sign(best)
        return best

    def sign(self, chosen: Candidate) -> None:
        """Add to its plan what a replay needs."""
        plan, original = chosen.plan, self.original
        plan.model = next((file.name for file in original.source.files), "")
        plan.fingerprint = original.fingerprint
        plan.settings = recorded_settings(chosen.scheme, plan, self.sampler.record)

    def conclude(
        self, chosen: Candidate, scorers: Scorers, *, may_differ: bool = False
    ) -> Conversion:
        self.sign(chosen)
        spent_s = time.perf_counter() - self._began
        result = conclude(
            self.original, chosen, scorers, self.asked, spent_s, may_differ=may_differ
        )
        result.warnings[:0] = self._warnings
        return result


def _require_finite(candidate: Candidate, scorers: Scorers) -> None:
    if outputs := candidate.score(scorers.held_out).non_finite:
        raise VerificationError(
            f"The converted model's output {outputs[0]} holds NaN or infinity where the "
            "original's is finite, so nothing was written. Pass --data that covers the real "
            f"range of the inputs, or leave layers out with --skip {_worst_layers(candidate)}."
        )


def _worst_layers(candidate: Candidate) -> str:
    """Name those that make the largest error alone."""
    draft, model, observer = candidate.draft, candidate.model, candidate.draft.observer
    original = with_layers_of(draft.original, candidate.plan.precision)
    comparer = LayerComparer(original, model, read_record(model, ""), observer.runtime)
    errors = comparer.measure(observer.batches.spread(_RANKING_SAMPLES), cumulative=False)
    return ",".join(layer.alias for layer in worst_first(errors)[:3]) or "NAME"
