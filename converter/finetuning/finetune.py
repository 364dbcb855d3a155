"""`onnxq.finetune`: a float model in, a trained, quantized and verified one out."""

import os
from collections.abc import Sequence
from importlib import import_module

from onnxq.config.options import OneOrMore, as_word
from onnxq.conversion.editing.user_passes import Passes
from onnxq.conversion.pipeline import Pipeline
from onnxq.data.batches import Data
from onnxq.data.config import ShapeOption
from onnxq.finetuning.checkpoints import files_in, may_be_own, refuse_earlier_run
from onnxq.finetuning.config import FinetuneConfig
from onnxq.finetuning.result import Finetuning
from onnxq.io.atomic import expect_outputs
from onnxq.io.ledger import current_ledger, keeping_ledger
from onnxq.io.load import ModelSource
from onnxq.io.process_state import unwarned
from onnxq.io.reads import note_read
from onnxq.io.remote.urls import Location
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.plan import Plan


@keeping_ledger()
def finetune(
    model: ModelSource,
    *,
    data: Data | None = None,
    precision: str | None = None,
    target: str | None = None,
    cpu: str | None = None,
    plan: Plan | str | os.PathLike[str] | None = None,
    samples: int | None = None,
    skip: OneOrMore = (),
    skip_op: OneOrMore = (),
    only: OneOrMore = (),
    keep_fp16: int | str = 0,
    fallback: str | None = None,
    io_type: str | None = None,
    fp8_params: str | Sequence[str | int] | None = None,
    block_size: int | None = None,
    max_opset: int | None = None,
    full_integer: bool = False,
    passes: Passes = (),
    inputs: OneOrMore = (),
    outputs: OneOrMore = (),
    labels: str | os.PathLike[str] | None = None,
    resize: int | str | None = None,
    fit: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    shape: ShapeOption = None,
    task: str | os.PathLike[str] | None = None,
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
    force: bool = False,
) -> Finetuning:
    """Train `model`, a path, a URL or an `onnx.ModelProto`, which is never changed.

    The keywords are the flags of `onnxq finetune`. Without `checkpoints`, none are written. Raises
    `OnnxqError` for bad input, and `VerificationError` for a result that is not fit to save.
    """
    config = FinetuneConfig.of_call(locals())
    _require_extra()
    import torch

    from onnxq.finetuning.ranks import joined
    from onnxq.finetuning.run import FinetuningRun

    note_read(*config.files("read", "code"))
    pipeline = Pipeline(model, config.conversion())
    # A plan may have given the precision.
    config = config.but(precision=pipeline.recipe.scheme.precision.name)
    written = [*files_in(config.checkpoints), *config.files("written")]
    with (
        # onnx2pytorch indexes in ways that torch warns of, which a user can do nothing about.
        unwarned(),
        # The caller may have switched gradients off.
        torch.inference_mode(mode=False),
        torch.enable_grad(),
        joined(as_word(config.device)) as ranks,
    ):
        ranks.shared(lambda: _expect(written, config))
        result = FinetuningRun(pipeline, config, ranks).run()
    current_ledger().inputs.update(written)  # So that `save` replaces none of them.
    return result


def _expect(written: Sequence[Location], config: FinetuneConfig) -> None:
    expect_outputs(written, may_be_own)
    if not (config.resume or config.force):
        refuse_earlier_run(config.checkpoints)


def _require_extra() -> None:
    try:
        import_module("onnx2pytorch")
    except ImportError as error:
        raise OnnxqError(
            f"finetune cannot import {error.name or 'torch'}. It needs the torch extra: run "
            'pip install ".[torch]" in a clone of onnxq.'
        ) from error
