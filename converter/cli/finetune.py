"""`onnxq finetune`: quantization-aware training."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from onnxq.cli import console, options
from onnxq.finetuning.config import FinetuneConfig
from onnxq.io.remote.urls import Location

if TYPE_CHECKING:
    from onnxq.finetuning.result import Score, Training


@click.command()
@click.argument("model", type=options.PATH)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="Where to write.")
@options.flags_of(FinetuneConfig, first=["precision", "data"])
@options.config_option
@options.json_option
def finetune(model: Location, output: Location, as_json: bool, **settings: Any) -> None:
    """Train a model with its rounding in place (QAT), and verify the result.

    It needs the torch extra, but neither labels nor the model's training code.

    \b
    Examples:
      onnxq finetune origin.onnx -o small.onnx --precision int4_weight --data images/
      onnxq finetune origin.onnx -o small.onnx --precision int4_weight --data images/ --resume
      torchrun --nproc-per-node 2 -m onnxq finetune origin.onnx -o small.onnx ...
    """
    from onnxq.cli.summary import save_and_print
    from onnxq.finetuning.checkpoints import files_in, may_be_own
    from onnxq.finetuning.finetune import finetune as run
    from onnxq.io.atomic import expect_outputs
    from onnxq.io.reads import note_read

    # Huge pages for torch: mapping each step's tensors afresh costs a CPU a sixth of its time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Otherwise torch's profiler prints notes, and an error about the GPU that is not in use.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    if click.get_current_context().get_parameter_source("output") == ParameterSource.DEFAULT_MAP:
        raise click.UsageError("Missing option '-o': the output in onnxq.toml is convert's.")
    if settings["checkpoints"] is None:
        beside = output.parent if isinstance(output, Path) else Path()
        settings["checkpoints"] = beside / f"{output.name.removesuffix('.onnx')}.checkpoints"
    # Before the work, which may take hours.
    config = FinetuneConfig.of(**settings)
    if isinstance(output, Path) and config.checkpoints.resolve().is_relative_to(output.resolve()):
        raise click.UsageError("The output is also the folder of --checkpoints. Rename one.")
    written = [output, *config.files("written"), *files_in(config.checkpoints)]
    note_read(model, *config.files("read", "code"))
    expect_outputs(written, may_be_own)
    result = run(model, **settings)
    if result.writes:
        lines = _training_lines(result.training)
        save_and_print(result, model, output, as_json=as_json, training=lines)


def _training_lines(training: "Training") -> list[str]:
    samples = console.counted(training.training_samples, "sample")
    work = f"{console.counted(training.steps, 'step')} of {training.objective} on {samples}"
    if training.samples_per_second:
        work += f", at {training.samples_per_second:.1f} samples/s"
    start = _in_words(training.start, training)
    if training.init:
        work += f", from the float weights in {training.init}, which the figures are against"
    if training.kept_start:
        return [work, f"did not help, so the start is kept: {start}"]
    return [
        work,
        f"from {start}",
        f"to {_in_words(training.result, training)}, after step {training.best_step}",
        f"the file against PyTorch: {console.decibels(training.torch_sqnr_db)}",
    ]


def _in_words(score: "Score", training: "Training") -> str:
    if training.objective == "distill":
        words = f"SQNR {console.decibels(score.sqnr_db)}"
    else:
        words = "no finite loss" if score.loss is None else f"loss {score.loss:.4g}"
    return words + (f", top-1 {console.percent(score.top1)}" if training.has_labels else "")
