"""Getting ready to train: the data, the loss and the checkpoint folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.replay.fingerprint import fingerprint_of
from onnxq.data.batches import Batch
from onnxq.finetuning.config import FinetuneConfig
from onnxq.finetuning.corpus import STACKED_ITEMS, Corpus, Split, form_of, read_corpus, split
from onnxq.finetuning.network.checks import can_stack, require_differentiable, require_faithful
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.network.norms import norms_of
from onnxq.finetuning.schedule import Schedule
from onnxq.finetuning.training.augment import image_input
from onnxq.finetuning.training.journal import Journal
from onnxq.finetuning.training.loader import Loader, Stacker
from onnxq.finetuning.training.objective import Objective
from onnxq.finetuning.training.store import Store
from onnxq.finetuning.training.trainer import Setup
from onnxq.io.remote.urls import shown

logger = logging.getLogger("onnxq")

_PROBED_ITEMS = 16


def set_up(pipeline: Pipeline, config: FinetuneConfig, teacher: Network) -> Setup:
    schedule, ranks, label = config.schedule(), teacher.ranks, pipeline.original.loaded.label
    corpus = read_corpus(pipeline, partial(_are_independent, pipeline, teacher))
    folder = None if config.checkpoints is None else Path(config.checkpoints)
    identity = _identity(pipeline, config, teacher.model, corpus)
    store = Store(folder, ranks, pipeline.original.fingerprint, identity, pipeline.sampler.draw)
    if config.resume:  # Before the split, so that it draws its samples as the first run did.
        store.resume(label, force=config.force)
    parts = split(corpus, pipeline.sampler.calibration_count, pipeline.sampler.draw)
    _warn_of_idle_flags(schedule, pipeline.recipe.scheme, teacher.model)
    items = list(parts.samples.calibration.spread(_PROBED_ITEMS))
    singles = Stacker(pipeline.inputs, ranks, can_stack=False).runs(items)
    require_faithful(teacher, teacher.model, singles[0], pipeline.runtime, label)
    require_differentiable(teacher, singles[0])
    objective = Objective(teacher, config, corpus, singles, label)
    keeps_labels = objective.name == "cross_entropy"
    image = image_input(pipeline.inputs, items[0].feed, keeps_labels=keeps_labels)
    return Setup(
        config=config,
        ranks=ranks,
        objective=objective,
        loader=Loader(
            corpus, parts.training, image if config.augment else None, config.seed, config.workers
        ),
        stacker=_stacker(pipeline, teacher, corpus, parts),
        parts=parts,
        store=store,
        journal=Journal(schedule.steps, store.last.header.history if store.last else []),
    )


def _warn_of_idle_flags(schedule: Schedule, scheme: Scheme, model: ir.Model) -> None:
    has_ranges = scheme.activation_format and scheme.activation_scale is None
    if schedule.observe_from < schedule.observe_until and not has_ranges:
        logger.warning(
            "There are no ranges to observe: activations are unrounded, or scaled by flag."
        )
    if schedule.freeze_bn_from and not norms_of(model):
        logger.warning("--freeze-bn-from changes nothing: no batch norm has statistics of its own.")
    elif schedule.round_from < min(schedule.freeze_bn_from, schedule.steps):
        logger.warning(
            "Batch norms that follow a layer fold when rounding starts, at step %d. Raise "
            "--round-from to let those follow the data for longer too.",
            schedule.round_from,
        )


def _are_independent(pipeline: Pipeline, teacher: Network, items: Sequence[Batch]) -> bool:
    """Tell whether these items give the same answers in one run as in a run each."""
    singles, stacked = (
        Stacker(pipeline.inputs, teacher.ranks, x).runs(items) for x in (False, True)
    )
    return can_stack(teacher, singles, stacked)


def _stacker(pipeline: Pipeline, teacher: Network, corpus: Corpus, parts: Split) -> Stacker:
    first, *others = (corpus.read(index) for index in parts.training[:STACKED_ITEMS])
    items = [first, *([x for x in others if form_of(x) == form_of(first)] or [first])]
    # An item that fills a fixed batch is run by itself.
    is_uniform = corpus.is_uniform and first.count == 1
    stacks = _are_independent(pipeline, teacher, items)
    if not stacks and first.count == 1:
        logger.info(
            "The graph cannot run several samples at once, so they run one by one, which is "
            "slower. Export it with a dynamic batch axis if you can."
        )
    return Stacker(pipeline.inputs, teacher.ranks, stacks, is_uniform)


def _identity(
    pipeline: Pipeline, config: FinetuneConfig, start: ir.Model, corpus: Corpus
) -> dict[str, Any]:
    """Return what a resumed run must share with the first, by keyword. Checkpoints store it."""
    scheme, conversion, replay = pipeline.recipe.scheme, pipeline.config, pipeline.recipe.replay
    return {
        **{
            key: getattr(conversion, key) for key in ("precision", "target", "keep_fp16", "samples")
        },
        "resize": str(conversion.resize),
        # None unless given, which is how a checkpoint without these keys reads.
        "fit": conversion.fit,
        "full_integer": conversion.full_integer or None,
        "tokenizer": conversion.tokenizer and shown(conversion.tokenizer),
        "max_length": conversion.max_length,
        "fallback": conversion.fallback,
        "block_size": scheme.block_size,
        "fp8_params": str(config.fp8_params),
        **{key: list(getattr(conversion, key)) for key in ("skip", "skip_op", "only")},
        **asdict(config.schedule()),
        "objective": config.chosen_objective,
        **{
            key: getattr(config, key) for key in ("label_smoothing", "lr", "augment", "amp", "seed")
        },
        "plan": replay and replay.digest,
        "init": config.init and fingerprint_of(start),
        "data": corpus.digest,
    }
