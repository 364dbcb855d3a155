"""Measure each number format: its accuracy, its size and what the conversion costs.

No latency is given, since a CPU has no fast float16 or float8 arithmetic. peers.py times int8.

python benchmarks/formats.py
python benchmarks/formats.py --models resnet50 --rows fp16 fp8-kld --eval-samples 100
python benchmarks/formats.py --models vit --rows nvfp4 nvfp4-nearest
python benchmarks/formats.py --models resnet18 minilm --release OTHER/bin/python
"""

import argparse
from pathlib import Path

from harness import workloads
from harness.contest import Contest
from harness.options import Parser
from harness.process import ONNXQ, Command
from harness.report import AGREEMENT, MODEL, PEAK, SIZE, SQNR, TIME, TOP1, Column, Report, Row

from onnxq.conversion.config import LOSSES
from onnxq.passes.core.precisions import PRECISIONS

# What follows `--precision` in each of onnxq's rows. The other rows are peers.
CALIBRATED = {
    "fp8": "fp8",
    **{f"fp8-{loss}": f"fp8 --loss {loss}" for loss in LOSSES},
    "fp8-auto": "fp8 --keep-fp16 auto",
    "int8": "int8",
    "int8_weight": "int8_weight",
    "int4_weight": "int4_weight",
    "nvfp4": "nvfp4 --target tensorrt",
    # Scales are still searched, but nothing is fitted to the data or rotated.
    "nvfp4-nearest": "nvfp4 --target tensorrt --loss mse "
    "--no-bias-correction --no-smoothing --no-centering",
}
WITHOUT_DATA = {
    "fp16": "fp16",
    "fp8_weight": "fp8_weight",
    "int4_weight-no-data": "int4_weight",
}
FP8_ROWS = [name for name in CALIBRATED if name.startswith("fp8-")]
DEFAULT_ROWS = {
    "resnet50": ["fp16", *FP8_ROWS, "fp8_weight", "int8", "ort-static"],
    "distilbert": ["fp8"],
    "vit": ["fp8", "fp8-auto", "nvfp4", "nvfp4-nearest"],
    "resnet18": ["int4_weight"],
    "minilm": ["int4_weight"],
    "distilgpt2": ["int8_weight", "int4_weight", "int4_weight-no-data", "ort-int4", "ort-int4-all"],
}
ROWS = list(dict.fromkeys(name for names in DEFAULT_ROWS.values() for name in names))

COLUMNS = (
    MODEL,
    Column("name", "Format"),
    AGREEMENT,
    TOP1,
    Column("perplexity", "Perplexity", ".2f"),
    SQNR,
    SIZE,
    TIME,
    PEAK,
)


def command_of(release: Path) -> Command:
    if release.is_dir():
        return ["env", f"PYTHONPATH={release.absolute()}", *ONNXQ]
    return [release, *ONNXQ[1:]]


def measure(model: str, names: list[str], options: argparse.Namespace) -> list[Row]:
    contest = Contest(model, options)
    for name in names:
        blocks = ["--block-size", options.block_size] if "int4" in name else []
        if name not in CALIBRATED | WITHOUT_DATA:
            contest.enter_peer(name, *blocks)
            continue
        data = contest.calibration_flags if name in CALIBRATED else []
        flags = ["--precision", *(CALIBRATED | WITHOUT_DATA)[name].split(), *data, *blocks]
        contest.enter_onnxq(name, *flags)
        if options.release:
            contest.enter_onnxq(f"{name}-release", *flags, onnxq=command_of(options.release))
    return contest.judge(options.eval_samples)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, list(DEFAULT_ROWS))
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=ROWS,
        metavar="NAME",
        help=f"run on every model: any of {', '.join(ROWS)}; default: each model's own set",
    )
    parser.add_sample_counts("all")
    parser.add_count(
        "--block-size", PRECISIONS["int4_weight"].block_size, "weights that share a 4-bit scale"
    )
    parser.add_argument(
        "--release",
        type=Path,
        metavar="PATH",
        help="also convert with another onnxq: its Python, or the folder that holds its package",
    )
    options = parser.parse_args()
    report = Report("formats", COLUMNS, options)
    for model in options.models:
        report.add(measure(model, options.rows or DEFAULT_ROWS.get(model, ["fp8"]), options))
    report.show()


if __name__ == "__main__":
    main()
