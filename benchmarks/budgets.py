"""Set `--min-sqnr` beside `--keep-fp16`, which is given as many wide layers, and then more.

python benchmarks/budgets.py
python benchmarks/budgets.py --models resnet18 --min-sqnr 30 --factors 1 2 4
"""

import argparse

from harness import workloads
from harness.contest import Contest
from harness.options import Parser, positive
from harness.report import AGREEMENT, MODEL, PEAK, SIZE, SQNR, TIME, Column, Report, Row

COLUMNS = (
    MODEL,
    Column("name", "Run"),
    Column("wide", "Wide layers", "d"),
    SQNR,
    AGREEMENT,
    SIZE,
    TIME,
    PEAK,
)


def measure(model: str, options: argparse.Namespace) -> list[Row]:
    contest = Contest(model, options)

    def enter(flag: str, value: float) -> int:
        """Return the number of wide layers."""
        flags = ["--precision", options.precision, *contest.calibration_flags, f"--{flag}", value]
        row = contest.enter_onnxq(f"{flag}-{value:g}", *flags)
        if counts := row.get("layer_counts"):
            row["wide"] = sum(counts.values()) - counts.get(options.precision, 0)
        return int(row.get("wide", 0))

    counts = [enter("min-sqnr", budget) for budget in options.min_sqnr]
    for count in sorted({count * factor for count in counts for factor in options.factors} - {0}):
        enter("keep-fp16", count)
    return contest.judge(options.eval_samples)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet50"])
    parser.add_argument("--precision", default="fp8", help="default: fp8")
    parser.add_argument(
        "--min-sqnr", nargs="+", type=float, default=[29, 33], metavar="DB", help="default: 29 33"
    )
    parser.add_argument(
        "--factors",
        nargs="+",
        type=positive,
        default=[1, 2],
        metavar="N",
        help="--keep-fp16 gets these multiples of each budget's wide layers; default: 1 2",
    )
    parser.add_sample_counts("all")
    options = parser.parse_args()
    report = Report("budgets", COLUMNS, options)
    for model in options.models:
        report.add(measure(model, options))
    report.show()


if __name__ == "__main__":
    main()
