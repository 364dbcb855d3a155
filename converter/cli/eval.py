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
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=options.PATH)
@options.flags_of(EvalConfig, first=["data"])
@options.config_option
@options.json_option
def evaluate(models: tuple[Location, ...], as_json: bool, **settings: Any) -> None:
    """Measure accuracy, speed and size of models, side by side.

    Top-1, mAP, mIoU and WER need labels. The verdict is against the first model. Each model runs
    in a default ONNX Runtime session, on the CPU unless --provider names another.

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
    metrics = [key for key in METRICS if getattr(first, key) is not None]
    has_kl = first.kl is not None
    rows = [
        (
            model.path,
            console.plain(model.verdict, console.VERDICT_STYLES.get(model.verdict or "", ""))
            if index
            else "-",
            *(console.metric(key, getattr(model, key)) for key in metrics),
            console.percent(model.agreement),
            *([f"{model.kl or 0:.4f}"] if has_kl else []),
            console.decibels(model.sqnr_db) if index else "-",
            console.milliseconds(model.latency_ms),
            *_rates(model).values(),
            console.file_size(model.size_bytes),
        )
        for index, model in enumerate(result.models)
    ]
    figures = (
        *map(METRICS.__getitem__, metrics),
        "Agreement",
        *(["KL"] if has_kl else []),
        "SQNR",
        "Latency",
        *_rates(first),
        "Size",
    )
    console.print_table(("Model", "Verdict", *figures), rows, text_columns=2)
    console.say()
    for model in result.models[1:]:
        console.say(f"{model.path}: {model.finding}.")
        for line in console.text_lines(model):
            console.say(f"  {line}")
    console.say(f"Judged by the {console.verdict_lines(first, False)[-1]}.")
    samples = console.counted(result.samples, "sample")
    where = "the CPU" if result.provider == "CPU" else result.provider
    generates = first.decode_tokens_per_second is not None
    timed = "a prompt and a reply" if generates else f"a batch of {result.batch_size}"
    console.say(f"{samples}. Latency is the median for {timed} on {where}.")
    if not metrics:
        console.say("Top-1, mAP, mIoU and WER need data with labels, and a model of that task.")


def _rates(model: "ModelScore") -> dict[str, str]:
    if model.decode_tokens_per_second is None:
        return {"Throughput": f"{model.throughput:,.1f}/s"}
    return {
        "Prompt": f"{model.prompt_tokens_per_second:,.0f} tokens/s",
        "Decoding": f"{model.decode_tokens_per_second:,.1f} tokens/s",
    }
