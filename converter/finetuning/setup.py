"""Getting ready to train: the data, the loss and the checkpoint folder."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import onnx_ir as ir

from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.replay.fingerprint import fingerprint_of
from onnxq.conversion.request import Request
from onnxq.data.batches import Batch
from onnxq.finetuning.corpus import STACKED_ITEMS, Corpus, Split, form_of
from onnxq.finetuning.network.checks import can_stack, require_differentiable, require_faithful
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.network.norms import norms_of
from onnxq.finetuning.schedule import Schedule
from onnxq.finetuning.settings import Settings
from onnxq.finetuning.training.augment import image_input
from onnxq.finetuning.training.journal import Journal
from onnxq.finetuning.training.loader import Loader, Stacker
from onnxq.finetuning.training.objective import Objective
from onnxq.finetuning.training.store import Store
from onnxq.finetuning.training.trainer import Setup

logger = logging.getLogger("onnxq")

_PROBED_ITEMS = 16


def set_up(
    pipeline: Pipeline,
    request: Request,
    settings: Settings,
    teacher: Network,
    corpus: Corpus,
    parts: Split,
) -> Setup:
    recipe, ranks, label = settings.recipe, teacher.ranks, pipeline.original.label
    store = Store(
        settings.checkpoints,
        ranks,
        pipeline.fingerprint,
        _identity(request, settings, teacher.model, corpus),
    )
    if settings.resume:
        store.resume(label)
    _warn_of_idle_flags(recipe.schedule, request, teacher.model)
    items = list(parts.samples.calibration.spread(_PROBED_ITEMS))
    singles = Stacker(pipeline.inputs, ranks, can_stack=False).runs(items)
    require_faithful(teacher, teacher.model, singles[0], request.runtime, label)
    require_differentiable(teacher, singles[0])
    objective = Objective(teacher, recipe, corpus, singles, label)
    keeps_labels = objective.name == "cross_entropy"
    image = image_input(pipeline.inputs, items[0].feed, keeps_labels=keeps_labels)
    return Setup(
        recipe=recipe,
        ranks=ranks,
        objective=objective,
        loader=Loader(
            corpus, parts.training, image if recipe.augment else None, recipe.seed, settings.workers
        ),
        stacker=_stacker(pipeline, teacher, corpus, parts),
        held_out=parts.samples.verification,
        store=store,
        journal=Journal(recipe.schedule.steps, store.last.header.history if store.last else []),
    )


def _warn_of_idle_flags(schedule: Schedule, request: Request, model: ir.Model) -> None:
    options = request.options
    has_ranges = options.activation_format and options.activation_scale is None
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


def are_independent(pipeline: Pipeline, teacher: Network, items: Sequence[Batch]) -> bool:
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
    return Stacker(
        pipeline.inputs, teacher.ranks, are_independent(pipeline, teacher, items), is_uniform
    )


def _identity(
    request: Request, settings: Settings, start: ir.Model, corpus: Corpus
) -> dict[str, Any]:
    """Return what a resumed run must share with the first, by keyword."""
    options, recipe = request.options, asdict(settings.recipe)
    selections = {key: list(getattr(options, key)) for key in ("skip", "skip_op", "only")}
    return {
        "precision": options.precision,
        "target": options.target.name,
        "keep_fp16": options.keep_fp16,
        "resize": str(request.resize),
        "fallback": options.fallback,
        "block_size": options.block_size,
        "fp8_params": str(request.keywords["fp8_params"]),
        "samples": request.samples,
        **selections,
        **recipe.pop("schedule"),
        **recipe,
        "plan": request.replay and hashlib.sha256(request.replay.text.encode()).hexdigest(),
        "init": settings.init and fingerprint_of(start),
        "data": corpus.digest,
    }
