"""`onnxq inspect`: what a model holds, and what a runtime would make of it."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from onnxq.analysis.config import InspectConfig
from onnxq.cli import console, options
from onnxq.io.remote.urls import Location, shown

if TYPE_CHECKING:
    from onnxq.analysis.inspection.result import Inspection, Port

_MOST_NAMES = 3
_STYLES = {"refused": "bold red", "wrong": "bold red", "slow": "yellow"}


@click.command()
@click.argument("model", type=options.MODEL)
@options.flags_of(InspectConfig)
@options.config_option
@options.json_option
def inspect(model: Location, as_json: bool, **settings: Any) -> None:
    """Show a model's layers, sizes and cost, without running it.

    It ends with whether the model runs on each runtime. With --target it lists that one's
    problems instead, and the exit status is 1 if it would refuse the model or answer wrongly.

    \b
    Examples:
      onnxq inspect origin.onnx
      onnxq inspect text.onnx --shape input_ids=1,128 --json
      onnxq inspect converted.onnx --target tensorrt
    """
    from onnxq.analysis.inspection.inspect import inspect as run

    result = run(model, **settings)
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print_layers(result)
        console.say(shown(model), "bold")
        _print_facts(result)
        console.say()
        (_print_problems if result.target else _print_runtimes)(result)
    if result.is_refused or result.answers_wrongly:
        sys.exit(1)


def _print_layers(result: "Inspection") -> None:
    """They come first, so that a long table does not push the rest off the screen."""
    rows = [
        {"Alias": x.alias, "Name": x.name, "Precision": x.precision}
        | {"MACs": "?" if x.macs is None else f"{x.macs:,}"}
        for x in result.layers
    ]
    console.print_table(rows, text_columns=3)


def _print_facts(result: "Inspection") -> None:
    counts = Counter(layer.precision for layer in result.layers).most_common()
    types = [f"{console.file_size(size)} {name}" for name, size in result.size_by_type.items()]
    facts = {
        "Inputs": list(map(_described, result.inputs)),
        "Outputs": list(map(_described, result.outputs)),
        "Opset": [f"{result.opset}, IR version {result.ir_version}"],
        "Loads on": [console.releases_from(result.oldest_onnxruntime)],
        "Layers": [", ".join(f"{count} {name}" for name, count in counts) or "none"],
        "Parameters": [f"{result.parameters:,}"],
        "MACs": [f"{result.macs:,}", *result.assumptions],
        "Size": [console.file_size(result.size_bytes), *filter(None, [", ".join(types)])],
    }
    for title, lines in facts.items():
        console.print_titled(f"  {title:<12}", lines or [""])


def _described(port: "Port") -> str:
    if port.shape is None:
        return f"{port.name}: {port.type}"
    sizes = ("?" if size is None else str(size) for size in port.shape)
    return f"{port.name}: {port.type} [{','.join(sizes)}]"


def _print_runtimes(result: "Inspection") -> None:
    for fit in result.runtimes:
        why = f": {fit.reason.removesuffix('.')}" if fit.reason else ""
        console.say(f"  {fit.target:<12}{fit.status}{why}" + (f" ({fit.node})" if fit.node else ""))


def _print_problems(result: "Inspection") -> None:
    for problem in result.problems:
        console.say(
            f"{problem.severity.capitalize()}: {problem.message}", _STYLES[problem.severity]
        )
        if names := ", ".join(problem.nodes[:_MOST_NAMES]):
            rest = len(problem.nodes) - _MOST_NAMES
            console.say(f"  {names}" + (f" and {rest} more" if rest > 0 else ""))
    if not result.problems:
        console.say(f"The rules of {result.target} find no problem.")
