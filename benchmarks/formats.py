"""Measure each number format: its accuracy, its size and what the conversion costs.

No latency is given, since a CPU has no fast float16 or float8 arithmetic. peers.py times int8.

python benchmarks/formats.py
python benchmarks/formats.py --models resnet50 --rows fp16 fp8-kld --eval-samples 100
"""

import argparse

from harness import workloads
from harness.contest import Contest
from harness.options import Parser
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
    "vit": ["fp8", "fp8-auto"],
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


def measure(model: str, names: list[str], options: argparse.Namespace) -> list[Row]:
    contest = Contest(model, options)
    for name in names:
        blocks = ["--block-size", options.block_size] if "int4" in name else []
        if name in CALIBRATED:
            flags = [*CALIBRATED[name].split(), *contest.calibration_flags]
            contest.enter_onnxq(name, "--precision", *flags, *blocks)
        elif name in WITHOUT_DATA:
            contest.enter_onnxq(name, "--precision", WITHOUT_DATA[name], *blocks)
        else:
            contest.enter_peer(name, *blocks)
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
    options = parser.parse_args()
    report = Report("formats", COLUMNS, options)
    for model in options.models:
        report.add(measure(model, options.rows or DEFAULT_ROWS.get(model, ["fp8"]), options))
    report.show()


if __name__ == "__main__":
    main()
