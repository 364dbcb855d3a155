"""`onnxq convert`: a model in a narrower format, with the evidence."""

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import click
from click.core import ParameterSource

from onnxq.cli import console, options
from onnxq.cli.options import Command
from onnxq.io.remote.stores import default_output
from onnxq.io.remote.urls import Location, is_url, shown
from onnxq.passes.core import choices


def _step_options(command: Command) -> Command:
    for step, purpose in reversed(choices.STEPS.items()):
        flag = step.replace("_", "-")
        command = click.option(f"--{flag}/--no-{flag}", step, default=True, help=purpose)(command)
    return command


def _budget(flag: str, metavar: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, type=float, metavar=metavar, help=text)


def _file(flag: str, kind: click.Path, text: str) -> Callable[[Command], Command]:
    return click.option(flag, type=kind, metavar="FILE", help=text)


@click.command()
@click.argument("model", required=False, type=options.PATH)
@click.option(
    "-o", "--output", type=options.OUTPUT, help="Where to write.  [default: NAME.PRECISION.onnx]"
)
@options.choice("--precision", choices.PRECISIONS, "One of {}.")
@options.choice("--target", choices.TARGETS, "The runtime that you deploy on: {}.  [default: cpu]")
@options.data_option
@click.option("--samples", type=int, metavar="N", help="Calibrate on N samples.  [default: 128]")
@options.resize_option
@options.choice("--loss", choices.LOSSES, "What the scales minimize: {}.")
@options.keep_fp16_option
@_budget("--min-sqnr", "DB", "Widen layers until every output reaches this SQNR.")
@_budget("--min-agreement", "PERCENT", "Widen layers until this many answers stay the same.")
@_budget("--max-drop", "POINTS", "Widen layers until top-1 falls no further than this.")
@options.names(
    "--skip", "NAMES", "Layers to leave wide: names, aliases such as Conv_5, or patterns."
)
@options.names("--skip-op", "OPS", "Operator types to leave wide.")
@options.names("--only", "NAMES", "Convert these layers and no others.")
@options.choice("--fallback", choices.FALLBACKS, "The format of what is not converted: {}.")
@click.option(
    "--fp8-params",
    metavar="A,W[,EA,EW]",
    help="fp8 formats of activations and weights, and fixed scale exponents: F143,F143,-3,-3.",
)
@options.choice("--activations", choices.ACTIVATIONS, "How int8 activations get their range: {}.")
@click.option("--reduce-range", is_flag=True, help="7-bit weights, for any runtime without VNNI.")
@click.option("--block-size", type=int, metavar="N", help="Weights that share an int4 scale.")
@_step_options
@_file("--save-plan", options.OUTPUT, "Write each layer's format, scales and reason as JSON.")
@_file("--plan", options.PATH, "Replay a saved plan, with any edits.")
@_file("--html", options.OUTPUT, "Write a report that shows where precision was lost.")
@options.pass_option
@options.inputs_option
@options.outputs_option
@options.shape_option
@options.custom_ops_option
@options.provider_option
@options.config_option
@options.json_option
def convert(
    model: Location | None, output: Location | None, as_json: bool, **settings: Any
) -> None:
    """Convert a model to a narrower format, and verify the result.

    Without MODEL, takes the one .onnx file here that convert did not write.

    \b
    Examples:
      onnxq convert origin.onnx --precision fp16
      onnxq convert origin.onnx --precision int8 --data images/
      onnxq convert origin.onnx -o small.onnx --precision fp8 --data calib.pickle --min-sqnr 30
      onnxq convert origin.onnx --plan plan.json --data calib.pickle
      onnxq convert origin.onnx --precision fp8 --fp8-params F143,F143,-3,-3 --skip Conv_0,Gemm_0
    """
    from onnxq.cli.discovery import only_original_in
    from onnxq.cli.summary import print_summary
    from onnxq.conversion.convert import convert as run
    from onnxq.io.atomic import check_outputs

    if model is None:
        model = only_original_in(Path())
        console.notify(f"Converting {model}, the only original model here.")
    source = click.get_current_context().get_parameter_source("save_plan")
    if settings["plan"] and source == ParameterSource.DEFAULT_MAP:
        settings["save_plan"] = None  # onnxq.toml's is likely the plan that is being replayed.
    # Before the work, which may take minutes.
    read = (model, settings["data"], settings["plan"], *settings["passes"])
    likely = output
    if output is None and is_url(model):
        likely = _output_for(model, settings["precision"] or "PRECISION")
    check_outputs(
        [*filter(None, (likely, settings["save_plan"], settings["html"]))], [*filter(None, read)]
    )
    result = run(model, **{key: value for key, value in settings.items() if value is not None})
    output = output or _output_for(model, result.plan.precision)
    result.save(output)
    if as_json:
        console.print_json({"model": shown(model), "output": shown(output), **result.to_dict()})
    else:
        print_summary(result, shown(model), shown(output))


def _output_for(model: Location, precision: str) -> Location:
    return default_output(model, f"{PurePath(model.name).stem}.{precision}.onnx")
