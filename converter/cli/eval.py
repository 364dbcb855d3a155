"""`onnxq eval`: accuracy, speed and size of models, side by side."""

from typing import TYPE_CHECKING, Any

import click

from onnxq.cli import console, options
from onnxq.io.remote.urls import Location
from onnxq.passes.core.errors import OnnxqError

if TYPE_CHECKING:
    from onnxq.analysis.evaluation.result import Evaluation


@click.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=options.PATH)
@options.data_option
@options.resize_option
@click.option("--samples", type=int, metavar="N", help="Use only the first N samples.")
@click.option(
    "--batch-size",
    type=int,
    default=1,
    metavar="N",
    help="Samples in one run, where the model's batch is dynamic.  [default: 1]",
)
@options.shape_option
@options.custom_ops_option
@options.provider_option
@options.config_option
@options.json_option
def evaluate(
    models: tuple[Location, ...], data: Location | None, as_json: bool, **settings: Any
) -> None:
    """Measure accuracy, speed and size of models, side by side.

    Top-1 and top-5 need labels. Agreement and SQNR are against the first model. Each model runs
    in a default ONNX Runtime session, on the CPU unless --provider names another.

    \b
    Examples:
      onnxq eval origin.onnx converted.onnx --data val.csv
      onnxq eval origin.onnx origin.int8.onnx --data images/ --resize 256 --samples 200
      onnxq eval text.onnx --data tokens.npz --batch-size 16 --json
    """
    if data is None:
        raise OnnxqError(
            "eval needs data. Pass --data with a file,label table, a folder of images, a pickle, "
            "an .npz or an .npy, or set eval_data in onnxq.toml."
        )
    from onnxq.analysis.evaluation.evaluate import evaluate as run

    result = run(*models, data=data, **settings)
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
