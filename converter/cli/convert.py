"""`onnxq convert`: a model in a narrower format, with the evidence."""

import os
from pathlib import Path, PurePath
from typing import Any

import click
from click.core import ParameterSource

from onnxq.cli import console, options
from onnxq.conversion import config as configs
from onnxq.conversion.config import ConvertConfig
from onnxq.data.config import DataConfig
from onnxq.exporting.prefixes import split_prefix
from onnxq.io.atomic import check_unnamed
from onnxq.io.marks import is_converted
from onnxq.io.remote.stores import default_output
from onnxq.io.remote.urls import Location, located, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.precisions import PRECISIONS

# An option stands under the first heading that lists it.
_HEADINGS = {
    "Format and runtime": configs.FormatConfig.options(),
    "Data": ["data", "samples", *DataConfig.options(), "task"],
    "Output": ["output", "plan", *configs.RecordsConfig.options(), "as_json", "log_file"],
    "Accuracy budget (promotes sensitive layers until it is met)": configs.BudgetConfig.options(),
    "Editing the model first": ["passes", "inputs", "outputs"],
    "Choosing layers yourself": configs.SelectionConfig.options(),
    "Calibration": configs.FittingConfig.options(),
    "Steps (on by default, and used where they apply)": configs.StepsConfig.options(),
}


class _GroupedHelp(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("What each precision is for"):
            purposes = {name: one.purpose for name, one in PRECISIONS.items()}
            formatter.write_dl([("auto", "The fastest result that is good."), *purposes.items()])
        rows = {x.name: row for x in self.get_params(ctx) if (row := x.get_help_record(ctx))}
        for heading, keys in (*_HEADINGS.items(), ("Other options", [*rows])):
            with formatter.section(heading):
                formatter.write_dl([rows.pop(key) for key in keys if key in rows])


@click.command(cls=_GroupedHelp)
@click.argument("model", required=False, type=options.MODEL)
@click.option(
    "-o",
    "--output",
    type=options.FILE_OR_FOLDER,
    help="Where to write.  [default: NAME.PRECISION.onnx, or for a folder NAME.PRECISION]",
)
@options.flags_of(ConvertConfig)
@options.config_option
@options.json_option
def convert(
    model: Location | str | None, output: Location | None, as_json: bool, **settings: Any
) -> None:
    """Quantize a model after training (PTQ), or cast it to fp16, and verify the result.

    MODEL is a file, a folder, or hf:ID, which gives a folder in the Hub's layout.
    timm:NAME and torchvision:NAME give a file. Without it, takes the one .onnx file
    here that convert did not write.

    \b
    Examples:
      onnxq convert hf:sentence-transformers/all-MiniLM-L6-v2 -o minilm --data sentences.txt
      onnxq convert origin.onnx --data images/
      onnxq convert origin.onnx --precision fp16
      onnxq convert origin.onnx -o small.onnx --precision fp8 --data calib.pickle --min-sqnr 30
      onnxq convert lm -o lm-int4 --precision int4_weight --data text.txt
      onnxq convert origin.onnx --plan plan.json --data calib.pickle
      onnxq convert origin.onnx --precision fp8 --fp8-params F143,F143,-3,-3 --skip Conv_0,Gemm_0
    """
    from onnxq.cli.discovery import only_original_in
    from onnxq.cli.summary import save_and_print
    from onnxq.conversion.folders.run import convert_graphs, expect_result

    if model is None:
        model = only_original_in(Path())
        console.notify(f"Converting {model}, the only original model here.")
    source = click.get_current_context().get_parameter_source("save_plan")
    if settings["plan"] and source == ParameterSource.DEFAULT_MAP:
        settings["save_plan"] = None  # onnxq.toml's is likely the plan that is being replayed.
    config = ConvertConfig.of(**settings)
    place = _output_of(model, output, config)
    expect_result(model, place, config)
    save_and_print(convert_graphs(model, config), model, place, as_json=as_json)


def _output_of(model: Location | str, given: Location | None, config: ConvertConfig) -> Location:
    from onnxq.exporting.pretrained import gives_folder

    precision = config.precision_name
    prefix, name = split_prefix(model)
    # The result of a source such as hf:OWNER/NAME goes in the current folder.
    whole = os.path.abspath(Path(name).resolve().name if prefix else model)  # noqa: PTH100
    beside = Path(os.path.relpath(f"{whole}.{precision}"))
    if gives_folder(model):
        if prefix and given and given.name.lower().endswith(".onnx"):
            raise OnnxqError(
                f"{model} gives a folder, and {shown(given)} names a file. Leave out the .onnx, or "
                "make a single file with `onnxq export` and convert that."
            )
        return given or beside
    options.require_file()
    if prefix:
        place = given or Path(f"{beside}.onnx")
    else:
        file = located(model)
        place = given or default_output(file, f"{PurePath(file.name).stem}.{precision}.onnx")
    if not (given or config.force):
        check_unnamed(place, is_converted, "Name the output with -o.")
    return place
