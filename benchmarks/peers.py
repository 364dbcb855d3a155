"""Measure onnxq's int8, beside ONNX Runtime, Optimum's recipe, NNCF and onnxsim.

python benchmarks/peers.py
python benchmarks/peers.py --models resnet18 --tools onnxq nncf --eval-samples 50
"""

import argparse

from harness import workloads
from harness.contest import Contest
from harness.environments import REQUIREMENTS, pinned_version
from harness.options import Parser
from harness.plot import plot
from harness.report import (
    AGREEMENT,
    LATENCY,
    MODEL,
    PEAK,
    SIZE,
    SQNR,
    TIME,
    TOP1,
    Column,
    Report,
    Row,
)

DEPTHWISE = ("mobilenetv3", "efficientnet", "yolox_nano")
MODELS = ("resnet50", *DEPTHWISE, "distilbert", "vit", "dinov2", "minilm")
OWN = {
    "onnxq": ("int8",),
    "onnxq-full-integer": ("int8", "--full-integer"),
    "onnxq-weights": ("int8_weight",),
}
DYNAMIC = ("ort-dynamic", "ort-dynamic-7bit", "optimum", "optimum-7bit")
PEERS = ("ort-static", "ort-static-7bit", *DYNAMIC, "nncf", "onnxsim")
TOOLS = (*OWN, *PEERS)
# By whether the model is convolutional. ONNX Runtime advises static ranges for those and dynamic
# ones for the rest, and 7-bit weights on x86 without VNNI.
LEFT_OUT = {
    True: DYNAMIC,
    False: ("onnxq-full-integer", "onnxq-weights", "ort-static", "ort-static-7bit"),
}
# A model below this has collapsed, and its speed sets no bar.
COLLAPSED_DB = 10.0

COLUMNS = (
    MODEL,
    Column("name", "Tool"),
    SQNR,
    AGREEMENT,
    TOP1,
    SIZE,
    LATENCY,
    Column("latency_share", "× float32", ".2f"),
    Column("latency_to_peer", "× fastest peer", ".2f"),
    Column("verdict", "Verdict"),
    Column("latency_to_own", "× our fastest good", ".2f"),
    TIME,
    PEAK,
    Column("note", "Note"),
)


def measure(model: str, options: argparse.Namespace) -> list[Row]:
    contest = Contest(model, options)
    for tool in (x for x in options.tools if x not in LEFT_OUT[contest.workload.kind == "cnn"]):
        if tool in OWN:
            contest.enter_onnxq(tool, "--precision", *OWN[tool], *contest.calibration_flags)
        else:
            contest.enter_peer(tool)
    rows = contest.judge(options.eval_samples or contest.workload.eval_samples, options.rounds)
    compare_with_peers([row for row in rows if "sqnr_db" in row])
    return rows


def compare_with_peers(rows: list[Row]) -> None:
    """Add each row's latency as a ratio to that of the fastest peer that did not collapse."""
    sound = [row for row in rows if row["name"] in PEERS and row["sqnr_db"] >= COLLAPSED_DB]
    fastest = min((row["latency_ms"] for row in sound), default=None)
    own = min((x["latency_ms"] for x in rows if x.get("verdict") == "good"), default=None)
    for row in rows:
        if own and "verdict" in row:
            row["latency_to_own"] = row["latency_ms"] / own
        if row["sqnr_db"] < COLLAPSED_DB:
            row["note"] = "collapsed"
        elif fastest:
            row["latency_to_peer"] = row["latency_ms"] / fastest


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, MODELS)
    parser.add_names("--tools", TOOLS)
    parser.add_sample_counts("32 to 872, by the model's cost")
    parser.add_count("--rounds", 5, "rounds of timing")
    options = parser.parse_args()
    versions = {tool: pinned_version(tool) for tool in PEERS if tool in REQUIREMENTS}
    report = Report("peers", COLUMNS, options, **versions)
    for model in options.models:
        report.add(measure(model, options))
        plot(report.rows, TOOLS, report.path.with_suffix(".svg"))
    report.show()


if __name__ == "__main__":
    main()
