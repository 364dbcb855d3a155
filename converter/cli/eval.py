"""`onnxq eval`: accuracy, speed and size of models, side by side."""

from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.config import EvalConfig
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location

if TYPE_CHECKING:
    from onnxq.analysis.evaluation.result import Evaluation


@click.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=options.PATH)
@options.flags_of(EvalConfig, first=["data"])
@options.config_option
@options.json_option
def evaluate(models: tuple[Location, ...], as_json: bool, **settings: Any) -> None:
    """Measure accuracy, speed and size of models, side by side.

    Top-1 and top-5 need labels. Agreement and SQNR are against the first model. Each model runs
    in a default ONNX Runtime session, on the CPU unless --provider names another.

    \b
    Examples:
      onnxq eval origin.onnx converted.onnx --data val.csv
      onnxq eval origin.onnx origin.int8.onnx --data images/ --resize 256 --samples 200
      onnxq eval text.onnx --data tokens.npz --batch-size 16 --json
    """
    from onnxq.analysis.evaluation.evaluate import evaluate as run

    result = run(*models, **settings)
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print(result)


def _print(result: "Evaluation") -> None:
    rows = [
        (
            model.path,
            *(console.percent(share) for share in (model.top1, model.top5, model.agreement)),
            console.decibels(model.sqnr_db) if index else "-",
            console.milliseconds(model.latency_ms),
            f"{model.throughput:,.1f}/s",
            console.file_size(model.size_bytes),
        )
        for index, model in enumerate(result.models)
    ]
    headers = ("Model", "Top-1", "Top-5", "Agreement", "SQNR", "Latency", "Throughput", "Size")
    console.print_table(headers, rows)
    console.say()
    samples = console.counted(result.samples, "sample")
    where = "the CPU" if result.provider == "CPU" else result.provider
    console.say(f"{samples}. Latency is the median for a batch of {result.batch_size} on {where}.")
    if result.models[0].top1 is None:
        console.say("Top-1 and top-5 need a classifier, and data with labels.")
