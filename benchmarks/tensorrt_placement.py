"""Where --target tensorrt puts Q/DQ, beside NVIDIA's Model Optimizer. Nothing runs on TensorRT.

Each row is a kind of operand, with how many of them read a DequantizeLinear in each tool's file.
Placement does not depend on the data, so both tools calibrate on a few samples, on the CPU. Model
Optimizer's file is then scored with and without the Q/DQ that onnxq lacks, which shows their cost.
It is made once: delete it to have it made again.

python benchmarks/tensorrt_placement.py
python benchmarks/tensorrt_placement.py --models resnet18 --precisions int8
"""

import argparse
import pickle
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from harness import workloads
from harness.environments import REQUIREMENTS, python_for
from harness.options import Parser
from harness.process import ONNXQ, run, say
from harness.report import MODEL, Column, Report, Row
from harness.scoring import Score, Session, read_samples

import onnxq

PRECISIONS = ("int8", "fp8")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ROUNDINGS = ("QuantizeLinear", "DequantizeLinear")

COLUMNS = (
    MODEL,
    Column("precision", "Format"),
    Column("what", "Quantized operand, or other count"),
    Column("onnxq", "onnxq", "g"),
    Column("modelopt", "Model Optimizer", "g"),
)


def convert_with_both(
    workload: workloads.Workload, precision: str, options: argparse.Namespace
) -> dict[str, Path]:
    cache, stem = options.cache, f"{workload.name}.tensorrt-{precision}"
    files = {tool: cache / "converted" / f"{stem}.{tool}.onnx" for tool in ("onnxq", "modelopt")}
    (data := cache / "converted" / f"{stem}.npz").parent.mkdir(exist_ok=True)
    arrays = pickle.loads(workload.calibration.read_bytes())
    np.savez(data, **{name: array[: options.samples] for name, array in arrays.items()})
    commands = {
        "onnxq": [
            *(*ONNXQ, "convert", workload.model, "--target", "tensorrt", "--precision", precision),
            *("--data", data, "--loss", "mse", "-o", files["onnxq"]),
        ],
        "modelopt": [
            *(python_for("modelopt", cache), "-m", "modelopt.onnx.quantization"),
            *("--onnx_path", workload.model, "--quantize_mode", precision),
            *("--calibration_data_path", data, "--calibration_method", "max"),
            *("--calibration_eps", "cpu", "--output_path", files["modelopt"]),
        ],
    }
    if files["modelopt"].exists():
        del commands["modelopt"]
    for tool, command in commands.items():
        say(f"{workload.name}: converting, {tool} {precision}")
        run(command, cache / "logs" / f"{stem}.{tool}.log")
    return files


def placement_of(file: Path) -> Iterator[str]:
    """Yield the kind of each quantized operand, and of whatever else is counted."""
    graph = onnx.load(file, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    makers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if stored.issuperset(filter(None, node.input)):
            stored.update(node.output)
        elif node.op_type in ("Cast", "QuantizeLinear"):
            yield f"{node.op_type} nodes"
        elif node.op_type not in _ROUNDINGS:
            rounded = [x for x in node.input if makers.get(x) == "DequantizeLinear"]
            weights = stored.intersection(node.input)
            is_special = node.op_type in ("Add", "MatMul") and not weights
            kind = f"{node.op_type} of two activations" if is_special else node.op_type
            yield from (f"{kind}: {'weight' if x in stored else 'input'}" for x in rounded)
            if node.op_type in _LAYERS and not rounded:
                yield f"{kind}: left unquantized"
    for problem in onnxq.inspect(file, target="tensorrt").problems:
        yield from [f"inspect: {problem.message.partition('. ')[0]}"] * max(len(problem.nodes), 1)


def rows_of(files: dict[str, Path]) -> Iterator[Row]:
    counts = {tool: Counter(placement_of(file)) for tool, file in files.items()}
    for what in sorted({what for found in counts.values() for what in found}):
        yield {"what": what} | {tool: found[what] for tool, found in counts.items()}


def without_extras(files: dict[str, Path]) -> Path:
    """Write Model Optimizer's file, with each node that is float in onnxq's reading floats."""
    ours, theirs = (onnx.load(files[tool]) for tool in ("onnxq", "modelopt"))
    restored = {x.output[0] for x in ours.graph.node if x.op_type == "DequantizeLinear"}
    in_float = {node.name for node in ours.graph.node if restored.isdisjoint(node.input)}
    sources = {x.output[0]: x.input[0] for x in theirs.graph.node if x.op_type in _ROUNDINGS}
    for node in theirs.graph.node:
        if node.name in in_float and node.op_type not in _ROUNDINGS:
            node.input[:] = [sources.get(sources.get(name), name) for name in node.input]
    onnx.save(theirs, path := files["modelopt"].with_suffix(".fewer.onnx"))
    return path


def cost_of_extras(
    files: dict[str, Path], workload: workloads.Workload, count: int
) -> Iterator[Row]:
    samples, original = read_samples(workload.validation, count), Session(workload.model)
    expected = [*map(original.run, samples)]
    variants = {"as written": files["modelopt"], "without the extra Q/DQ": without_extras(files)}
    for name, file in variants.items():
        session, score = Session(file, fuses_qdq=False), Score(False)
        for sample, wanted in zip(samples, expected, strict=True):
            score.add(sample, wanted, session.run(sample))
        yield {"what": f"SQNR in dB, {name}", "modelopt": round(score.figures()["sqnr_db"], 1)}


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet50", "vit"])
    parser.add_names("--precisions", PRECISIONS)
    parser.add_count("--samples", 8, "calibration samples")
    parser.add_count("--eval-samples", 16, "samples to score")
    options = parser.parse_args()
    release = REQUIREMENTS["modelopt"][0].rpartition("=")[2]
    report = Report("tensorrt_placement", COLUMNS, options, modelopt=release)
    for model in options.models:
        workload = workloads.workload(model, options.cache, options.shared)
        for precision in options.precisions:
            files = convert_with_both(workload, precision, options)
            rows = [*rows_of(files), *cost_of_extras(files, workload, options.eval_samples)]
            report.add({"model": model, "precision": precision} | row for row in rows)
    report.show()


if __name__ == "__main__":
    main()
