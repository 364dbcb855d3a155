"""The evidence on the model that is to be saved, with the warnings and the report."""

import logging
from dataclasses import replace

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.reporting.command import Command
from onnxq.analysis.reporting.page import render_page
from onnxq.conversion import advice
from onnxq.conversion.accounting import wide_weights_of
from onnxq.conversion.budgeting.skipping import best_skip
from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.config import ConvertConfig, RecordsConfig
from onnxq.conversion.islands import float_islands
from onnxq.conversion.original import Original
from onnxq.conversion.refining.unexercised import doubted
from onnxq.conversion.result import Conversion, Evidence
from onnxq.conversion.verification.rules import check_rules
from onnxq.conversion.verification.verify import LABEL, Speed, speed_of
from onnxq.data.split import HELD_OUT_SAMPLES
from onnxq.io.atomic import write_whole
from onnxq.io.load import LoadedModel
from onnxq.io.save import saved_size
from onnxq.passes.core.defaults import with_defaults

logger = logging.getLogger("onnxq")


def conclude(
    original: Original,
    chosen: Candidate,
    scorers: Scorers,
    asked: ConvertConfig,
    spent_s: float,
    *,
    may_differ: bool = False,
) -> Conversion:
    """A model that has learned labels `may_differ` from its original."""
    original.source_data.check()
    model, plan, scheme, scorer = chosen.model, chosen.plan, chosen.scheme, scorers.held_out
    # The verdict and the speed are the whole program's, once its last graph is converted.
    is_last = scorer.program.is_last
    score, origin = chosen.score(scorer), scorers.samples.verified_on
    if is_last and not may_differ:
        score = scorer.settled(score, model, LABEL, scorer.on_each(scorers.samples.further))
    if is_last or asked.html is not None:
        score = scorer.with_texts(score, model, LABEL)
    score = doubted(score, chosen, scorers.emulated).as_deployed()
    if found := score.verified_with:
        found = scheme.target.backend.confirm(found, model, LABEL, scorer.use)
        score = replace(score, verified_with=found)
    warnings = [*original.warnings(scorer)]
    warnings += check_rules(original.loaded.model, original.loaded.label, model, scheme.target)
    speed = speed_of(model, plan, scorer) if is_last else Speed()
    evidence = Evidence.of(score, speed, origin, scorer.runtime.name)
    if origin == "synthetic" and scheme.has_real_data and is_last:
        warnings.append(advice.NONE_TO_SPARE)
    warnings += [*score.cautions(), *advice.cautions(plan, evidence, scheme)]
    if scheme.has_data and any(spec.fed_by for spec in scorers.inputs):
        warnings += advice.carried_states(scorers.samples.calibration)
    skip = None
    if not is_last:
        logger.info("With the graphs after it as they were, %s.", score.finding)
    elif advice.is_poor(score) and not may_differ:
        # Decoding for each probe is too slow for advice, and a size limit has no room for it.
        if searches := scorer.program.is_alone and not asked.max_size:
            try:
                skip = best_skip(chosen, chosen.score(scorer), scorer, spent_s)
            except TimeoutError:
                searches = False
        warnings.append(advice.poor_accuracy(evidence, skip, scheme, searches))
    for warning in warnings:
        logger.warning("%s", warning)
    saved = with_defaults(model, original.defaults)
    if asked.html is not None:
        size = saved_size(saved, external=original.source.has_external_data)
        converted = LoadedModel(saved, LABEL, (), size)
        comparer = ModelComparer(scorer, converted, score, scorer.feeds(HELD_OUT_SAMPLES))
        command, skipped = _command(original.source, asked), skip.aliases if skip else []
        page = render_page(comparer, comparer.result, command, origin, skipped)
        write_whole(asked.html, page.encode())
    draft, has_islands = chosen.draft, plan.integer_layers and scheme.has_integer_kernels
    return Conversion(
        original.source,
        original.source_data,
        saved,
        plan,
        evidence,
        warnings,
        wide_weights=wide_weights_of(draft.model, plan),
        float_islands=float_islands(draft.model, plan, draft.sizes) if has_islands else [],
        is_broken=evidence.verdict == "broken" and not may_differ,
        force=asked.force,
        max_size=asked.max_size,
    )


def _command(source: LoadedModel, asked: ConvertConfig) -> Command | None:
    flags = asked.flags(*ConvertConfig.model_fields.keys() - RecordsConfig.options())
    return Command(source.files[0], flags) if flags and source.files else None
