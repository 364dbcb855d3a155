"""`onnxq export`."""

import re
from pathlib import Path
from typing import Any

import click

import onnxq
from onnxq.cli import console
from onnxq.cli.options import FILE_OR_FOLDER, flags_of, json_option, names_folder, require_file
from onnxq.exporting.config import ExportConfig
from onnxq.exporting.prefixes import HUB, split_prefix
from onnxq.io.remote.urls import Location, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError

_FILE, _FOLDER = "origin.onnx", "origin"


@click.command(short_help="Make an ONNX model that takes raw pixels or tokens.")
@click.argument("source")
@click.option(
    "-o",
    "--output",
    type=FILE_OR_FOLDER,
    metavar="PATH",
    help="The model to write. With a slash at the end, a folder in the Hub's layout.  "
    f"[default: {_FILE}, or with --cache the folder {_FOLDER}]",
)
@flags_of(ExportConfig)
@json_option
def export(source: str, output: Location | None, as_json: bool, **options: Any) -> None:
    """Make an ONNX model that takes raw uint8 pixels, or tokens, and check it against SOURCE.

    Mean, std, size and fit are measured on the source's own image processor unless flags give them.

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
      onnxq export hf:cross-encoder/ms-marco-MiniLM-L6-v2 -o reranker/
      onnxq export py:my_net:build --checkpoint best.pt --size 96 --mean 0.5 --std 0.5
      onnxq export float.onnx -o origin.onnx --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
      onnxq export yolox.onnx -o origin.onnx --std 1/255 --fit letterbox-corner --bgr
      onnxq export hf:HuggingFaceTB/SmolLM2-135M-Instruct --cache -o lm
    """
    from onnxq.exporting.export import export_folder

    config = ExportConfig.of(**options)
    is_folder = config.cache or (names_folder() and split_prefix(source)[0] == HUB)
    place = _checked_output(output, config, is_folder)
    result = export_folder(source, config) if is_folder else onnxq.export(source, **options)
    size_bytes = result.save(place)
    names = {"source": scrubbed(source), "output": shown(place)}
    report = names | {"size_bytes": size_bytes} | result.to_dict()
    if as_json:
        console.print_json(report)
    else:
        _print_summary(report)


def _checked_output(output: Location | None, config: ExportConfig, is_folder: bool) -> Location:
    from onnxq.io.atomic import check_unnamed, expect_outputs
    from onnxq.io.marks import is_exported
    from onnxq.io.whole_folder import OutputFolder

    if not is_folder:
        require_file()
        expect_outputs([place := output or Path(_FILE)])
        if not (output or config.force):
            check_unnamed(place, is_exported, "Name the output with -o.")
        return place
    place = output or Path(_FOLDER)
    if config.cache and place.name.lower().endswith(".onnx"):
        raise OnnxqError(
            f"--cache writes a folder, and {shown(place)} names a file. Leave out the .onnx."
        )
    OutputFolder(place, "export", config.force).expect()
    return place


def _resizing(pixels: dict[str, Any]) -> str:
    fit, frame = pixels["fit"], pixels["frame"]
    if fit is None:
        return "not known, so commands crop the centre; set it with --fit"
    goal = "{}×{}".format(*frame) if frame else "the input"
    steps = {
        "crop": f"cover {goal}, then crop the centre",
        "stretch": f"stretch to {goal}" + (", then crop the centre" if frame else ""),
        "letterbox": f"letterbox: fit inside {goal}, at its centre",
        "letterbox-corner": f"letterbox: fit inside {goal}, at its top left corner",
    }[fit]
    if pixels["resize"]:
        first = "stretch" if fit == "stretch" else "shorter side"
        steps = f"{first} to {pixels['resize']}, then crop the centre"
    if "letterbox" in fit:
        steps += f", on {list(pixels['padding'])}"
    turn = "turn to the input's orientation, then " if pixels["rotate"] else ""
    aliased = "" if pixels["antialias"] else " with no antialiasing"
    return f"{turn}{steps}; {pixels['interpolation']}{aliased}"


def _print_tensors(title: str, tensors: list[dict[str, Any]]) -> None:
    lines = []
    for tensor in tensors:
        dims = ", ".join("?" if dim is None else str(dim) for dim in tensor["shape"] or ())
        # One line stands for the keys and values of every layer.
        name = re.sub(r"^(past_key_values|present)\.\d+(.*)\.\w+$", r"\1.*\2.*", tensor["name"])
        lines.append(f"{title:8}{name}: {tensor['type']} [{dims}]")
    for line in dict.fromkeys(lines):
        console.say(line)


def _print_summary(report: dict[str, Any]) -> None:
    size = console.file_size(report["size_bytes"])
    console.say(f"Wrote {report['output']} ({size}, opset {report['opset']})", "bold")
    for name, graph in report.get("graphs", {None: report}).items():
        if name:
            console.say(f"Graph   {name}")
        _print_tensors("Input", graph["inputs"])
        _print_tensors("Output", graph["outputs"])
    if "files" in report:
        console.say(f"Files   {', '.join(report['files'])}")
    if pixels := report["pixels"]:
        mean, std = (", ".join(f"{x:g}" for x in pixels[key]) for key in ("mean", "std"))
        swap = "RGB to BGR, then " if pixels["bgr"] else ""
        console.say(f"Pixels  {swap}(x - [{mean}]) / [{std}], {pixels['layout'].upper()}")
        console.say(f"Resize  {_resizing(pixels)}")
    if report["task"]:
        console.say(f"Task    {report['task']}")
    check = report["check"]
    closeness = "identical"
    if check["sqnr_db"] is not None:
        closeness = f"SQNR {check['sqnr_db']:.1f} dB, largest difference {check['max_abs']:.1e}"
    tried = f"a batch of {check['batch']}"
    if "cached_steps" in check:
        tried += f", with {check['cached_steps']} cached steps"
    console.say(f"Check   against {check['against']} on {tried}: {closeness}")
    if pixels and pixels["mismatch"] is not None:
        console.say(f"Check   against its image processor: {pixels['mismatch']:.2f} levels apart")
