"""`onnxq.finetune`: a float model in, a trained, narrow and verified one out."""

import inspect
import os
import warnings
from collections.abc import Sequence
from importlib import import_module

from onnxq.conversion.convert import convert
from onnxq.conversion.editing.user_passes import Passes
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.planning.options import Names
from onnxq.conversion.request import check_request
from onnxq.data.batches import Data
from onnxq.data.inputs import ShapeOption
from onnxq.finetuning.checkpoints import files_in
from onnxq.finetuning.result import Finetuning
from onnxq.finetuning.settings import check_settings
from onnxq.io.atomic import check_outputs
from onnxq.io.load import ModelSource
from onnxq.passes.core.choices import TRAINED_PRECISIONS
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan

# More than `convert` takes: beside training they cost little, and GPTQ gains from them.
_DEFAULT_SAMPLES = 1024


def finetune(
    model: ModelSource,
    *,
    data: Data | None = None,
    precision: str | None = None,
    target: str | None = None,
    plan: Plan | str | os.PathLike[str] | None = None,
    samples: int | None = None,
    skip: Names = (),
    skip_op: Names = (),
    only: Names = (),
    keep_fp16: int = 0,
    fallback: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    block_size: int | None = None,
    passes: Passes = (),
    inputs: Names = (),
    outputs: Names = (),
    resize: int | str | None = None,
    shape: ShapeOption = None,
    objective: str | None = None,
    label_smoothing: float = 0.0,
    steps: int = 600,
    batch_size: int = 16,
    lr: float | None = None,
    augment: bool = True,
    seed: int = 0,
    round_from: int | None = None,
    observe_from: int | None = None,
    observe_until: int | None = None,
    learn_scales_from: int | None = None,
    freeze_bn_from: int | None = None,
    batch_factor: int | None = None,
    eval_every: int | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    resume: bool = False,
    init: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    amp: bool = False,
    workers: int = 2,
    profile: str | os.PathLike[str] | None = None,
) -> Finetuning:
    """Train `model`, a path, a URL or an `onnx.ModelProto`, which is never changed.

    The keywords are the flags of `onnxq finetune`. Without `checkpoints`, none are written. Raises
    `OnnxqError` for bad input, and `VerificationError` for a result that is not fit to save.
    """
    keywords = dict(locals())
    if precision is None and plan is None:
        raise OnnxqError(f"finetune needs --precision: one of {', '.join(TRAINED_PRECISIONS)}.")
    if data is None:
        raise OnnxqError(
            "finetune needs --data: some hundreds of typical inputs or more, in a folder of "
            "images, a file,label table, a pickle, an .npz or an .npy. Labels are optional."
        )
    if samples is None and plan is None:
        keywords["samples"] = _DEFAULT_SAMPLES
    parameters = inspect.signature(convert).parameters
    request = check_request({name: keywords.get(name, x.default) for name, x in parameters.items()})
    settings = check_settings(keywords, request.options.precision)
    _require_extra()
    import torch

    from onnxq.finetuning.ranks import joined
    from onnxq.finetuning.run import FinetuningRun

    pipeline = Pipeline(model, request)
    written = [*files_in(settings.checkpoints), *filter(None, [settings.profile])]
    read = [*pipeline.original.files, *request.files_read, *filter(None, [settings.init])]
    with (
        # onnx2pytorch indexes in ways that torch warns of, which a user can do nothing about.
        warnings.catch_warnings(action="ignore"),
        # The caller may have switched gradients off.
        torch.inference_mode(mode=False),
        torch.enable_grad(),
        joined(settings.device) as ranks,
    ):
        if ranks.writes:
            check_outputs(written, read)
        pipeline.protect([*written, *read])
        return FinetuningRun(pipeline, request, settings, data, ranks).run()


def _require_extra() -> None:
    try:
        import_module("onnx2pytorch")
    except ImportError as error:
        raise OnnxqError(
            f"finetune cannot import {error.name or 'torch'}. It needs the torch extra: run "
            'pip install ".[torch]" in a clone of onnxq.'
        ) from error
