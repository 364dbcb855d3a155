"""`onnxq eval`: accuracy, speed and size of models, side by side."""

from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.config import EvalConfig
from onnxq.analysis.figures import METRICS
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location

if TYPE_CHECKING:
    from onnxq.analysis.evaluation.result import Evaluation, ModelScore


@click.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=options.MODEL)
@options.flags_of(EvalConfig, first=["data"])
@options.config_option
@options.json_option
def evaluate(models: tuple[Location, ...], as_json: bool, **settings: Any) -> None:
    """Measure accuracy, speed and size of models, side by side.

    Top-1, mAP, mIoU and WER need labels. The verdict is against the first model. Each model runs
    on the runtime of its target if that is installed, and else on ONNX Runtime, or on --provider.

    \b
    Examples:
      onnxq eval origin.onnx converted.onnx --data val.csv
      onnxq eval origin.onnx origin.int8.onnx --data images/ --resize 256 --samples 200
      onnxq eval lm lm-int4 --data text.txt
      onnxq eval text.onnx --data tokens.npz --batch-size 16 --json
    """
    from onnxq.analysis.evaluation.evaluate import evaluate as run

    result = run(*models, **settings)
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print(result)


def _print(result: "Evaluation") -> None:
    first = result.models[0]
    console.print_table([_row(x, x is first) for x in result.models], text_columns=2)
    for model in result.models[1:]:
        verdict, *reasons, _ = console.verdict_lines(model)
        console.say(f"{model.path} is {verdict}.")
        for line in (*reasons, *console.text_lines(model), f"run by {model.verified_with}"):
            console.say(f"  {line}")
    console.say(f"Judged by the {console.task_line(first)}.")
    samples = console.counted(result.samples, "sample")
    where = "the CPU" if result.provider == "CPU" else result.provider
    runtimes = [x.verified_with.runtime if x.verified_with else "" for x in result.models]
    if len({*runtimes}) > 1:
        where += f", each in its own runtime: {', '.join(runtimes)}"
    generates = first.decode_tokens_per_second is not None
    timed = "a prompt and a reply" if generates else f"a batch of {result.batch_size}"
    console.say(f"{samples}. Latency is the median for {timed} on {where}.")
    if not _metrics(first):
        console.say("Top-1, mAP, mIoU and WER need data with labels, and a model of that task.")


def _row(model: "ModelScore", is_first: bool) -> dict[str, object]:
    metrics = _metrics(model)
    return {
        "Model": model.path,
        "Verdict": "-" if is_first else console.plain(model.verdict, console.verdict_style(model)),
        **{title: metrics.get(key) for key, title in METRICS.items()},
        "Agreement": console.percent(model.agreement),
        "KL": None if model.kl is None else f"{model.kl:.4f}",
        "SQNR": "-" if is_first else console.decibels(model.sqnr_db),
        "Latency": console.milliseconds(model.latency_ms),
        **_rates(model),
        "Size": console.file_size(model.size_bytes),
    }


def _metrics(model: "ModelScore") -> dict[str, str]:
    figures = {key: getattr(model, key) for key in METRICS}
    return {key: console.metric(key, x) for key, x in figures.items() if x is not None}


def _rates(model: "ModelScore") -> dict[str, str]:
    if model.decode_tokens_per_second is None:
        return {"Throughput": f"{model.throughput:,.1f}/s"}
    return {
        "Prompt": f"{model.prompt_tokens_per_second:,.0f} tokens/s",
        "Decoding": f"{model.decode_tokens_per_second:,.1f} tokens/s",
    }
