"""Convert with --target openvino, and score each file on OpenVINO and on ONNX Runtime.

Exits 1 if a file does not load, or if OpenVINO's agreement with float32 is over 2 points from ONNX
Runtime's. No latency is given.

python benchmarks/openvino_target.py
python benchmarks/openvino_target.py --models resnet18 --precisions int8 --eval-samples 50
"""

import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from harness import workloads
from harness.contest import FLOAT32, Contest
from harness.options import Parser
from harness.report import AGREEMENT, MODEL, SIZE, SQNR, TOP1, Column, Report, Row
from harness.scoring import THREADS, Array, Sample, Session, read_samples

PRECISIONS = ("int8", "fp8", "int8_weight", "int4_weight", "fp16")
MOST_POINTS = 2.0
_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")

COLUMNS = (
    MODEL,
    Column("precision", "Format"),
    Column("runtime", "Runtime"),
    AGREEMENT,
    TOP1,
    SQNR,
    SIZE,
    Column("kernels", "Layers by input type"),
)


class OpenVinoSession:
    """A model on OpenVINO's CPU device, with the interface of the harness's `Session`."""

    def __init__(self, model: Path) -> None:
        # Importing it would report the use.
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        core = import_module("openvino").Core()
        # Some CPUs would otherwise compute the float nodes in 16 bits.
        self._inner = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(self, sample: Sample) -> dict[str, Array]:
        results = self._inner.create_infer_request().infer(sample.feed)
        return {name: array for port, array in results.items() for name in port.get_names()}

    def kernels(self) -> str:
        nodes = self._inner.get_runtime_model().get_ordered_ops()
        layers = [node for node in nodes if node.get_rt_info()["layerType"].astype(str) in _LAYERS]
        types = Counter(node.input(0).get_element_type().get_type_name() for node in layers)
        return ", ".join(f"{count} {name}" for name, count in types.most_common())


class TwoRuntimes(Contest):
    def judge_on_both(self, count: int | None) -> list[Row]:
        """Score every file twice, always against float32 on ONNX Runtime."""
        sessions = {FLOAT32: Session(self.workload.model, threads=1)}
        for name, own in list(self.rows.items()):
            own.update(precision=name.removeprefix("openvino-"), runtime="ONNX Runtime")
            if name == FLOAT32 or "failure" in own:
                continue
            with self._attempt(name, Exception):
                sessions[name] = Session(self._files[name], threads=1)
            with self._attempt(twin := f"{name} on OpenVINO", Exception) as row:
                row.update(precision=own["precision"], runtime="OpenVINO", size_mb=own["size_mb"])
                sessions[twin] = OpenVinoSession(self._files[name])
                row["kernels"] = sessions[twin].kernels()
        with ThreadPoolExecutor(THREADS) as pool:
            self._score(sessions, read_samples(self.workload.validation, count), pool)
        order = [FLOAT32, *PRECISIONS]
        return sorted(self.rows.values(), key=lambda row: order.index(row["precision"]))


def shortfalls(rows: list[Row]) -> list[str]:
    found = [f"{row['model']}, {row['name']}: {row['failure']}" for row in rows if "failure" in row]
    agreements: dict[tuple[str, str], list[float]] = {}
    for row in (row for row in rows if "agreement" in row):
        agreements.setdefault((row["model"], row["precision"]), []).append(row["agreement"])
    for (model, precision), shares in agreements.items():
        if (gap := round(max(shares) - min(shares), 6)) > MOST_POINTS:
            found.append(f"{model}, {precision}: the runtimes are {gap:.1f} points apart.")
    return found


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet50"])
    parser.add_names("--precisions", PRECISIONS, ["int8", "fp8"])
    parser.add_sample_counts("all")
    options = parser.parse_args()
    report = Report("openvino_target", COLUMNS, options, openvino=version("openvino"))
    for model in options.models:
        contest = TwoRuntimes(model, options)
        for precision in options.precisions:
            flags = ["--target", "openvino", "--precision", precision, *contest.calibration_flags]
            contest.enter_onnxq(f"openvino-{precision}", *flags)
        report.add(contest.judge_on_both(options.eval_samples))
    report.show()
    sys.exit("\n".join(shortfalls(report.rows)) or 0)


if __name__ == "__main__":
    main()
