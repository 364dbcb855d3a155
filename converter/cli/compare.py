"""`onnxq compare`: the error of each layer and output."""

from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.comparison import measures
from onnxq.analysis.config import CompareConfig
from onnxq.analysis.figures import Limits
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location, shown

if TYPE_CHECKING:
    from onnxq.analysis.comparison.result import Comparison
    from onnxq.tasks.metrics import Error

_MARKED_LAYERS = 3
_LONGEST_NAME = 36


@click.command()
@click.argument("origin", type=options.MODEL)
@click.argument("converted", type=options.PATH)
@options.flags_of(CompareConfig, first=["data"])
@options.config_option
@options.json_option
def compare(origin: Location, converted: Location, as_json: bool, **settings: Any) -> None:
    """Compare a converted model with its original, layer by layer.

    Error is given as SQNR in dB, where higher is better. Cumulative SQNR includes the error of all
    earlier layers, and isolated SQNR counts only what a layer adds. Without --data the inputs are
    synthetic. The converted model may also be ONNX Runtime's or NNCF's. ORIGIN may be hf:ID.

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
        _print_tables(result)
        _print_verdict(result)
    if report:
        console.notify(f"Wrote {shown(report)}.")


def _print_tables(result: "Comparison") -> None:
    from onnxq.analysis.comparison.layers import worst_first

    worst = worst_first(result.layers)[:_MARKED_LAYERS]
    layers = [
        {"Layer": x.alias, "Name": _shortened(x.name), "Format": x.precision}
        | _errors(x.cumulative, x.isolated)
        | {"Fused SQNR": _figures(x.fused)["SQNR"] if result.unfused_outputs else None}
        | {"": f"< worst {worst.index(x) + 1}" if x in worst else ""}
        for x in result.layers
    ]
    console.print_table(layers, text_columns=3)
    tensors = [
        {"Node": x.alias, "Tensor": _shortened(x.name)} | _errors(x.cumulative, x.isolated)
        for x in result.tensors
    ]
    console.print_table(tensors, text_columns=2)
    for heading, names in result.gaps().items():
        console.say(f"{heading}: {', '.join(names)}")
        console.say()
    suspects = [
        {"Most error at": x.alias or "input", "Tensor": x.tensor}
        | {"Isolated SQNR": console.decibels(x.sqnr_db), "Likely cause": x.cause}
        for x in result.suspects
    ]
    console.print_table(suspects, text_columns=4)
    console.print_table([{"Output": name} | _figures(x) for name, x in result.outputs.items()])
    console.say(measures.SQNR, "dim")
    if layers or tensors:
        fused = [measures.FUSED] if result.unfused_outputs else []
        for explanation in (measures.CUMULATIVE, measures.ISOLATED, *fused):
            console.say(explanation, "dim")
    console.say(measures.CENTERED, "dim")
    console.say()


def _print_verdict(result: "Comparison") -> None:
    samples = console.counted(result.samples, "synthetic sample" if result.synthetic else "sample")
    lines = [
        *console.verdict_lines(result),
        f"centered SQNR {console.decibels(result.centered_sqnr_db)}, on {samples}",
        f"run by {result.verified_with}",
        *console.text_lines(result),
    ]
    console.print_titled("Verdict ", lines, console.verdict_style(result))
    if result.unfused_outputs:
        console.say(result.fusion_note())
    if result.passed:
        console.say(f"{Limits(result.min_sqnr, result.min_agreement)} is met.")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def _errors(cumulative: "Error | None", isolated: "Error | None") -> dict[str, str]:
    built_up, added = _figures(cumulative), _figures(isolated)
    cells = built_up["SQNR"], built_up["Cosine"], added["SQNR"], added["Max error"]
    return dict(zip(measures.COLUMNS, cells, strict=True))


def _figures(error: "Error | None") -> dict[str, str]:
    return {
        "SQNR": error.in_words if error else "-",
        "Cosine": f"{error.cosine:.5f}" if error else "-",
        "Mean error": f"{error.mae:.3g}" if error else "-",
        "Max error": f"{error.max_abs:.3g}" if error else "-",
    }
