"""`onnxq compare`: the error of each layer and output."""

from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.config import CompareConfig
from onnxq.analysis.figures import Limits
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location, shown

if TYPE_CHECKING:
    from onnxq.analysis.comparison.result import Comparison
    from onnxq.tasks.metrics import Error

_MARKED_LAYERS = 3
_LONGEST_NAME = 36
_ERROR_HEADERS = ("Cumulative", "Cosine", "Isolated", "Max error")


@click.command()
@click.argument("origin", type=options.PATH)
@click.argument("converted", type=options.PATH)
@options.flags_of(CompareConfig, first=["data"])
@options.config_option
@options.json_option
def compare(origin: Location, converted: Location, as_json: bool, **settings: Any) -> None:
    """Compare a converted model with its original, layer by layer.

    Cumulative error is what has built up from the model's input. Isolated error is the layer's
    own, when it is fed the original's tensors. Without --data the inputs are synthetic. The
    converted model may also be ONNX Runtime's or NNCF's.

    \b
    Examples:
      onnxq compare origin.onnx converted.onnx
      onnxq compare origin.onnx converted.onnx --data val.csv --samples 64 --json
      onnxq compare origin.onnx converted.onnx --data val.csv --min-sqnr 25 --html report.html
    """
    from onnxq.analysis.compare import compare as run
    from onnxq.analysis.comparison.gate import GateError

    try:
        result = run(origin, converted, **settings)
    except GateError as failure:
        _print(failure.comparison, as_json, settings["html"])
        raise
    _print(result, as_json, settings["html"])


def _print(result: "Comparison", as_json: bool, report: Location | None) -> None:
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print_layers(result)
        _print_tensors(result)
        for heading, names in result.gaps().items():
            console.say(f"{heading}: {', '.join(names)}")
            console.say()
        _print_suspects(result)
        _print_outputs(result)
    if report:
        console.notify(f"Wrote {shown(report)}.")


def _print_layers(result: "Comparison") -> None:
    from onnxq.analysis.comparison.layers import worst_first

    worst = [layer.name for layer in worst_first(result.layers)[:_MARKED_LAYERS]]
    fused = ["Fused"] if result.unfused_outputs else []
    rows = [
        (
            layer.alias,
            _shortened(layer.name),
            layer.precision,
            *_figures(layer.cumulative)[:2],
            *_figures(layer.isolated)[::3],
            *_figures(layer.fused)[: len(fused)],
            f"< worst {worst.index(layer.name) + 1}" if layer.name in worst else "",
        )
        for layer in result.layers
    ]
    if rows:
        headers = ("Layer", "Name", "Format", *_ERROR_HEADERS, *fused, "")
        console.print_table(headers, rows, text_columns=3)
        console.say()


def _print_tensors(result: "Comparison") -> None:
    rows = [
        (x.alias, _shortened(x.name), *_figures(x.cumulative)[:2], *_figures(x.isolated)[::3])
        for x in result.tensors
    ]
    if rows:
        console.print_table(("Node", "Tensor", *_ERROR_HEADERS), rows, text_columns=2)
        console.say()


def _print_suspects(result: "Comparison") -> None:
    rows = [
        (x.alias or "input", x.tensor, console.decibels(x.sqnr_db), x.cause)
        for x in result.suspects
    ]
    if rows:
        headers = ("Most error at", "Tensor", "Alone", "Likely cause")
        console.print_table(headers, rows, text_columns=len(headers))
        console.say()


def _print_outputs(result: "Comparison") -> None:
    rows = [(name, *_figures(error)) for name, error in result.outputs.items()]
    console.print_table(("Output", "SQNR", "Cosine", "Mean error", "Max error"), rows)
    console.say()
    verdict, *notes = console.verdict_lines(result, result.synthetic)
    console.say(f"Verdict {verdict}", console.VERDICT_STYLES.get(result.verdict or "", ""))
    samples = console.counted(result.samples, "synthetic sample" if result.synthetic else "sample")
    for note in (
        *notes,
        f"centered SQNR {console.decibels(result.centered_sqnr_db)}, on {samples}",
    ):
        console.say(f"        {note}")
    for line in console.text_lines(result):
        console.say(f"        {line}")
    if result.unfused_outputs:
        console.say(result.fusion_note())
    if result.passed:
        console.say(f"{Limits(result.min_sqnr, result.min_agreement)} is met.")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def _figures(error: "Error | None") -> tuple[str, ...]:
    if error is None:
        return ("-",) * 4
    sqnr = console.decibels(error.sqnr_db)
    return sqnr, f"{error.cosine:.5f}", f"{error.mae:.3g}", f"{error.max_abs:.3g}"
