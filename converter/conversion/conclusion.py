"""The evidence on the model that is to be saved, with the warnings and the report."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.reporting.command import Command
from onnxq.analysis.reporting.page import render_page
from onnxq.conversion import advice
from onnxq.conversion.accounting import wide_weights_of
from onnxq.conversion.budgeting.skipping import Skip, best_skip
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
from onnxq.passes.core.graph import Feed
from onnxq.runtime.verified_with import ORT
from onnxq.targets.target import Target

logger = logging.getLogger("onnxq")

# Then most of the error is the runtime's, and no layer's.
_FAR_NOISIER = 4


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
    warnings = [*original.warnings(scorer)]
    if found := score.verified_with:
        found, refusals = scheme.target.backend.confirm(found, model, LABEL, scorer.use)
        score = replace(score, verified_with=found)
        warnings += refusals
    defaults = _kept_defaults(original, scheme.target, scorers)
    if required := [name for name in original.defaults if name not in defaults]:
        warnings.append(advice.required_inputs(required, scheme.target))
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
        skip, text = _advice(chosen, evidence, scorers, asked, spent_s)
        warnings.append(text)
    for warning in warnings:
        logger.warning("%s", warning)
    saved = with_defaults(model, defaults)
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


def _kept_defaults(original: Original, target: Target, scorers: Scorers) -> Feed:
    """Where a stored default is a constant, an input that the data sets must do without one."""
    if target.support.overrides_defaults:
        return original.defaults
    defaults, samples = dict(original.defaults), scorers.samples
    for batch in chain(samples.calibration, samples.verification) if defaults else ():
        defaults = {k: x for k, x in defaults.items() if np.array_equal(batch.feed.get(k, x), x)}
    return defaults


def _advice(
    chosen: Candidate, evidence: Evidence, scorers: Scorers, asked: ConvertConfig, spent_s: float
) -> tuple[Skip | None, str]:
    scorer, scheme = scorers.held_out, chosen.scheme
    if evidence.verified_with and evidence.verified_with.runtime != ORT:
        emulated, own = chosen.score(scorer.at("trial")), chosen.score(scorer)
        if emulated.noise * _FAR_NOISIER < own.noise:
            return None, advice.poor_on_its_runtime(evidence, emulated, scheme.target)
    # Decoding for each probe is too slow for advice, and a size limit has no room for it.
    if scorer.program.is_alone and not asked.max_size:
        with suppress(TimeoutError):
            skip = best_skip(chosen, chosen.score(scorer), scorer, spent_s)
            return skip, advice.poor_accuracy(evidence, skip, scheme, searched=True)
    return None, advice.poor_accuracy(evidence, None, scheme, searched=False)


def _command(source: LoadedModel, asked: ConvertConfig) -> Command | None:
    flags = asked.flags(*ConvertConfig.model_fields.keys() - RecordsConfig.options())
    return Command(source.files[0], flags) if flags and source.files else None
