"""Turn off each step of the int8 conversion in turn, and measure what changes.

A step that did not apply to a model gets no row.

python benchmarks/ablation.py
python benchmarks/ablation.py --models yolox_nano --steps equalization gptq
"""

import argparse

from harness import workloads
from harness.contest import Contest
from harness.options import Parser
from harness.report import LATENCY, MODEL, SIZE, SQNR, TIME, Column, Report, Row

from onnxq.conversion.config import StepsConfig

MODELS = ("resnet50", "distilbert", "vit", "deeplab_v3_tflite", "yolox_nano", "ultraface_rfb320")

COLUMNS = (
    MODEL,
    Column("name", "Run"),
    SQNR,
    Column("sqnr_change_db", "Change (dB)", "+z.1f"),
    SIZE,
    Column("size_change", "Size change", "+z.1%"),
    LATENCY,
    Column("latency_change", "Latency change", "+z.0%"),
    TIME,
)


def measure(model: str, options: argparse.Namespace) -> list[Row]:
    contest = Contest(model, options)
    flags = ["--precision", "int8", *contest.calibration_flags]
    full = contest.enter_onnxq("default", *flags)
    names = [f"no-{s.replace('_', '-')}" for s in options.steps if s in full.get("steps", ())]
    ablated = [contest.enter_onnxq(name, *flags, f"--{name}") for name in names]
    rows = contest.judge(options.eval_samples or contest.workload.eval_samples, options.rounds)
    for row in ablated:
        if "sqnr_db" in row and "sqnr_db" in full:
            row["sqnr_change_db"] = row["sqnr_db"] - full["sqnr_db"]
            row["size_change"] = row["size_mb"] / full["size_mb"] - 1
            row["latency_change"] = row["latency_ms"] / full["latency_ms"] - 1
    return rows


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, MODELS)
    parser.add_names("--steps", list(StepsConfig.options()))
    parser.add_sample_counts("32 to 872, by the model's cost")
    parser.add_count("--rounds", 5, "rounds of timing")
    options = parser.parse_args()
    report = Report("ablation", COLUMNS, options)
    for model in options.models:
        report.add(measure(model, options))
    report.show()


if __name__ == "__main__":
    main()
