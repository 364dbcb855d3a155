"""`onnxq compare`: the error of each layer and output."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxq.commands import console, options

if TYPE_CHECKING:
    from onnxq.comparison.compare import Comparison
    from onnxq.metrics import Error

_MARKED_LAYERS = 3
_LONGEST_NAME = 36


@click.command()
@click.argument("origin", type=options.PATH)
@click.argument("converted", type=options.PATH)
@options.data_option
@click.option("--samples", type=int, metavar="N", help="Compare on N samples.  [default: 32]")
@options.resize_option
@options.shape_option
@options.custom_ops_option
@options.provider_option
@options.config_option
@options.json_option
def compare(origin: Path, converted: Path, as_json: bool, **settings: Any) -> None:
    """Compare a converted model with its original, layer by layer.

    Cumulative error is what has built up from the model's input. Isolated error is the layer's
    own, when it is fed the original's tensors. Without --data the inputs are synthetic.

    \b
    Examples:
      onnxq compare origin.onnx converted.onnx
      onnxq compare origin.onnx converted.onnx --data val.csv --samples 64 --json
    """
    from onnxq.comparison.compare import compare as run

    result = run(origin, converted, **settings)
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print_layers(result)
        _print_outputs(result)


def _print_layers(result: "Comparison") -> None:
    from onnxq.comparison.layers import worst_first

    worst = [layer.name for layer in worst_first(result.layers)[:_MARKED_LAYERS]]
    rows = [
        (
            layer.alias,
            layer.name
            if len(layer.name) <= _LONGEST_NAME
            else f"…{layer.name[1 - _LONGEST_NAME :]}",
            layer.precision,
            *_figures(layer.cumulative)[:2],
            *_figures(layer.isolated)[::3],
            f"< worst {worst.index(layer.name) + 1}" if layer.name in worst else "",
        )
        for layer in result.layers
    ]
    if rows:
        headers = ("Layer", "Name", "Format", "Cumulative", "Cosine", "Isolated", "Max error", "")
        console.print_table(headers, rows, text_columns=3)
        console.say()
    if result.unmatched:
        console.say(f"Not found in the converted model: {', '.join(result.unmatched)}")
        console.say()


def _print_outputs(result: "Comparison") -> None:
    rows = [(name, *_figures(error)) for name, error in result.outputs.items()]
    console.print_table(("Output", "SQNR", "Cosine", "Mean error", "Max error"), rows)
    console.say()
    agreement = "" if result.agreement is None else f", {result.agreement:.1f}% agreement"
    if result.synthetic:
        samples = console.counted(result.samples, "synthetic sample")
        console.say(f"{samples}{agreement}. Pass --data for figures that hold on real input.")
    else:
        console.say(f"{console.counted(result.samples, 'sample')}{agreement}.")


def _figures(error: "Error | None") -> tuple[str, ...]:
    if error is None:
        return ("-",) * 4
    sqnr = console.decibels(error.sqnr_db)
    return sqnr, f"{error.cosine:.5f}", f"{error.mae:.3g}", f"{error.max_abs:.3g}"
