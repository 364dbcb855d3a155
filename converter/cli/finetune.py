"""`onnxq finetune`: training with the rounding in place."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from onnxq.cli import console, options
from onnxq.cli.options import Command
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core import choices

if TYPE_CHECKING:
    from onnxq.finetuning.result import Score, Training


def _option(flag: str, metavar: str, text: str, **more: Any) -> Callable[[Command], Command]:
    # The library checks the value, so that Python and the command give the same message.
    kinds = {"N": int, "STEP": int, "X": float}
    return click.option(flag, metavar=metavar, help=text, **{"type": kinds.get(metavar), **more})


@click.command()
@click.argument("model", type=options.PATH)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="Where to write.")
@options.choice("--precision", choices.TRAINED_PRECISIONS, "One of {}.")
@options.data_option
@options.choice("--target", choices.TARGETS, "The runtime: {}.  [default: cpu]")
@_option("--plan", "FILE", "Start from a plan that convert saved.", type=options.PATH)
@_option("--samples", "N", "Calibrate on N samples.  [default: 1024]")
@options.names("--skip", "NAMES", "Layers to leave wide.")
@options.names("--skip-op", "OPS", "Operator types to leave wide.")
@options.names("--only", "NAMES", "Round these layers and no others.")
@options.keep_fp16_option
@options.choice("--fallback", choices.FALLBACKS, "The format of what is not rounded: {}.")
@_option("--fp8-params", "A,W[,EA,EW]", "fp8 formats, and fixed scale exponents.")
@_option("--block-size", "N", "Weights that share an int4 scale.")
@options.pass_option
@options.inputs_option
@options.outputs_option
@options.resize_option
@options.shape_option
@options.choice("--objective", choices.OBJECTIVES, "The loss: {}. Only the second needs labels.")
@_option("--label-smoothing", "X", "Smooth the labels. It implies cross_entropy.")
@_option("--steps", "N", "The length of the run.  [default: 600]")
@_option("--batch-size", "N", "Samples in a step, over all processes.  [default: 16]")
@_option("--lr", "X", "The peak learning rate, relative to each tensor's size.  [default: auto]")
@click.option("--augment/--no-augment", default=True, help="Crop and flip images at random.")
@_option("--seed", "N", "Of the samples' order and the crops.  [default: 0]")
@_option("--round-from", "STEP", "Train unrounded until then.  [default: 0]")
@_option("--observe-from", "STEP", "Let activation ranges follow the data.  [default: never]")
@_option("--observe-until", "STEP", "Stop that.")
@_option("--learn-scales-from", "STEP", "Learn scales (LSQ).  [default: --round-from]")
@_option("--freeze-bn-from", "STEP", "Batch norms follow the data until then.  [default: 0]")
@_option("--batch-factor", "N", "Multiply batch size and learning rate once rounding starts.")
@_option("--eval-every", "N", "Steps between evaluations and checkpoints.  [default: a tenth]")
@_option(
    "--checkpoints",
    "FOLDER",
    "For last, best and metrics.  [default: NAME.checkpoints, for NAME.onnx]",
    type=options.PATH,
)
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint, if there is one.")
@_option("--init", "FILE", "Start from a checkpoint of a --precision fp32 run.", type=options.PATH)
@_option("--device", "NAME", "cpu, cuda or cuda:N.  [default: cpu]")
@click.option("--amp", is_flag=True, help="Train in mixed precision, with loss scaling.")
@_option("--workers", "N", "Threads that load and augment samples.  [default: 2]")
@_option("--profile", "FILE", "Write a Chrome trace of a few steps.", type=options.OUTPUT)
@options.config_option
@options.json_option
def finetune(model: Location, output: Location, as_json: bool, **settings: Any) -> None:
    """Train a model with its rounding in place, and verify the result.

    It needs the torch extra, but neither labels nor the model's training code.

    \b
    Examples:
      onnxq finetune origin.onnx -o small.onnx --precision int4_weight --data images/
      onnxq finetune origin.onnx -o small.onnx --precision int4_weight --data images/ --resume
      torchrun --nproc-per-node 2 -m onnxq finetune origin.onnx -o small.onnx ...
    """
    from onnxq.cli.summary import print_summary
    from onnxq.finetuning.checkpoints import files_in
    from onnxq.finetuning.finetune import finetune as run
    from onnxq.io.atomic import check_outputs

    # Huge pages for torch: mapping each step's tensors afresh costs a CPU a sixth of its time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if click.get_current_context().get_parameter_source("output") == ParameterSource.DEFAULT_MAP:
        raise click.UsageError("Missing option '-o': the output in onnxq.toml is convert's.")
    if settings["checkpoints"] is None:
        beside = output.parent if isinstance(output, Path) else Path()
        settings["checkpoints"] = beside / f"{output.name.removesuffix('.onnx')}.checkpoints"
    # Before the work, which may take hours.
    read = [model, *filter(None, (settings[key] for key in ("data", "plan", "init")))]
    written = [output, *filter(None, [settings["profile"]])]
    if isinstance(folder := settings["checkpoints"], Path):
        written += files_in(folder)
        if isinstance(output, Path) and folder.resolve().is_relative_to(output.resolve()):
            raise click.UsageError("The output is also the folder of --checkpoints. Rename one.")
    check_outputs(written, read)
    result = run(model, **{key: value for key, value in settings.items() if value is not None})
    result.save(output)
    if result.writes and as_json:
        console.print_json({"model": shown(model), "output": shown(output), **result.to_dict()})
    elif result.writes:
        print_summary(result.conversion, model, output, _training_lines(result.training))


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
