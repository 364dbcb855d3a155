"""Measure onnxq's files for OpenVINO beside NNCF's own int8, all on OpenVINO with its defaults.

Each is scored against float32 on ONNX Runtime, and timed against the float32 file on OpenVINO.

python benchmarks/openvino_target.py
python benchmarks/openvino_target.py --models resnet18 --precisions int8 fp8 --eval-samples 50
"""

from importlib.metadata import version

from harness import workloads
from harness.contest import Contest
from harness.environments import pinned_version
from harness.options import Parser
from harness.report import AGREEMENT, LATENCY, MODEL, SIZE, SQNR, TIME, Column, Report

from onnxq.targets.openvino.backend import HOST

MODELS = ("minilm", "distilbert", "dinov2", "resnet50", "mobilenetv2", "yolox_nano")
PRECISIONS = ("int8", "fp8", "int8_weight", "int4_weight", "fp16")
PEER = "nncf-openvino"
COLUMNS = (
    MODEL,
    Column("name", "Tool"),
    SQNR,
    AGREEMENT,
    SIZE,
    LATENCY,
    Column("latency_share", "× float32", ".2f"),
    Column("latency_to_peer", "× NNCF", ".2f"),
    TIME,
)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, MODELS)
    parser.add_names("--precisions", PRECISIONS, ["int8"])
    parser.add_sample_counts("32 to 872, by the model's cost")
    parser.add_count("--rounds", 5, "rounds of timing")
    options = parser.parse_args()
    versions = {"openvino": version("openvino"), "nncf": pinned_version(PEER)}
    report = Report("openvino_target", COLUMNS, options, **versions)
    for model in options.models:
        contest = Contest(model, options, HOST)
        for precision in options.precisions:
            flags = ["--target", "openvino", "--precision", precision, *contest.calibration_flags]
            contest.enter_onnxq(f"openvino-{precision}", *flags)
        peer = contest.enter_peer(PEER, suffix=".xml")
        rows = contest.judge(options.eval_samples or contest.workload.eval_samples, options.rounds)
        for row in (row for row in rows if "latency_ms" in row and "latency_ms" in peer):
            row["latency_to_peer"] = row["latency_ms"] / peer["latency_ms"]
        report.add(rows)
    report.show()


if __name__ == "__main__":
    main()
