"""`onnxq export`."""

import os
from typing import Any

import click

import onnxq
from onnxq.cli import console
from onnxq.cli.options import OUTPUT, flags_of, json_option
from onnxq.exporting.config import ExportConfig
from onnxq.io.remote.urls import Location, is_url, scrubbed, shown


@click.command(short_help="Make an ONNX model that takes raw pixels or tokens.")
@click.argument("source")
@click.option(
    "-o",
    "--output",
    type=OUTPUT,
    default="origin.onnx",
    show_default=True,
    metavar="FILE",
    help="The model to write.",
)
@flags_of(ExportConfig)
@json_option
def export(source: str, output: Location, as_json: bool, **options: Any) -> None:
    """Make an ONNX model that takes raw uint8 pixels, or tokens, and check it against SOURCE.

    Mean, std, size and fit come from the source's own config unless flags give them.

    \b
    SOURCE is one of:
      timm:NAME           a model of timm
      torchvision:NAME    a classifier of torchvision
      hf:ID               a model of transformers: a hub id or a folder
      py:MODULE:CALLABLE  your function or class that builds a torch module
      FILE.pt2            a program saved by torch.export
      FILE.onnx           a float model, which only gains the uint8 input; needs no torch

    \b
    Examples:
      onnxq export timm:resnet50.a1_in1k -o origin.onnx
      onnxq export hf:google/vit-base-patch16-224 -o vit.onnx --layout nhwc
      onnxq export py:my_net:build --checkpoint best.pt --size 96 --mean 0.5 --std 0.5
      onnxq export float.onnx -o origin.onnx --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
      onnxq export yolox.onnx -o origin.onnx --std 1/255 --fit letterbox-corner --bgr
    """
    from onnxq.io.atomic import check_output

    is_file = is_url(source) or os.path.lexists(source)
    check_output(output, filter(None, [source if is_file else None, options["checkpoint"]]))
    result = onnxq.export(source, **options)
    size_bytes = result.save(output)
    names = {"source": scrubbed(source), "output": shown(output)}
    report = names | {"size_bytes": size_bytes} | result.to_dict()
    if as_json:
        console.print_json(report)
    else:
        _print_summary(report)


def _fitting(fit: str | None, resize: int | None) -> str:
    if resize:
        first = "stretch" if fit == "stretch" else "shorter side"
        return f"{first} to {resize}, then crop the centre"
    return {
        "crop": "cover the input, then crop the centre",
        "stretch": "stretch to the input",
        "letterbox": "letterbox: fit inside the input, at its centre",
        "letterbox-corner": "letterbox: fit inside the input, at its top left corner",
        None: "not known, so commands crop the centre; set it with --fit",
    }[fit]


def _print_summary(report: dict[str, Any]) -> None:
    size = console.file_size(report["size_bytes"])
    console.say(f"Wrote {report['output']} ({size}, opset {report['opset']})", "bold")
    for title, tensors in (("Input", report["inputs"]), ("Output", report["outputs"])):
        for tensor in tensors:
            dims = ", ".join("?" if dim is None else str(dim) for dim in tensor["shape"] or ())
            console.say(f"{title:8}{tensor['name']}: {tensor['type']} [{dims}]")
    if pixels := report["pixels"]:
        mean, std = (", ".join(f"{x:g}" for x in pixels[key]) for key in ("mean", "std"))
        swap = "RGB to BGR, then " if pixels["bgr"] else ""
        console.say(f"Pixels  {swap}(x - [{mean}]) / [{std}], {pixels['layout'].upper()}")
        console.say(f"Resize  {_fitting(pixels['fit'], pixels['resize'])}")
    if report["task"]:
        console.say(f"Task    {report['task']}")
    check = report["check"]
    closeness = "identical"
    if check["sqnr_db"] is not None:
        closeness = f"SQNR {check['sqnr_db']:.1f} dB, largest difference {check['max_abs']:.1e}"
    console.say(f"Check   against {check['against']} on a batch of {check['batch']}: {closeness}")
