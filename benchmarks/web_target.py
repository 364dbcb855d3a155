"""Convert with --target web, and score and time each file on onnxruntime-web's WASM backend.

It runs under Node.js on one thread, as a page without cross-origin isolation does, and needs
`make .venv-web/ready`. Exits 1 if a file does not convert or run.

python benchmarks/web_target.py
python benchmarks/web_target.py --models mobilenetv3 --precisions int8 --eval-samples 20
python benchmarks/web_target.py --rates    # for the cost rule, in converter/targets/web/
"""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import onnx
import onnx_ir as ir
from graphs.judging import parsed
from harness import workloads
from harness.contest import Contest
from harness.options import Parser
from harness.report import AGREEMENT, LATENCY, MODEL, SIZE, SQNR, Column, Report
from harness.scoring import HostSession, Sample, latencies_ms
from scipy.optimize import nnls

from onnxq.targets.rates import Work
from onnxq.targets.web import HOST

PRECISIONS = ("int8", "int8_weight", "int4_weight", "fp16")
_CHAIN = 4
_CONVOLUTIONS = ("Conv", "depthwise")
# The operator, its channels, the image's side and the kernel's.
_LINKS = (
    *(("Conv", 64, 28, 3), ("Conv", 256, 7, 3), ("Conv", 128, 28, 1), ("Conv", 512, 7, 1)),
    *(("Conv", 16, 112, 1), ("Conv", 32, 56, 1), ("depthwise", 64, 56, 3)),
    *(("depthwise", 480, 14, 3), ("depthwise", 240, 28, 5), ("depthwise", 960, 7, 5)),
    *(("Add", 64, 56, 1), ("Mul", 64, 56, 1), ("Sigmoid", 64, 56, 1), ("Identity", 64, 112, 1)),
)

COLUMNS = (
    MODEL,
    Column("name", "Format"),
    AGREEMENT,
    SQNR,
    SIZE,
    LATENCY,
    Column("latency_share", "Time / float32", ".2f"),
)


def chain(op: str, channels: int, side: int, taps: int, is_integer: bool) -> onnx.ModelProto:
    """Return a few equal nodes in a row, in float or in QDQ."""
    group = channels if op == "depthwise" else 1
    shape = channels, channels // group, taps, taps
    points = np.random.default_rng(0).integers(-60, 60, shape, np.int8)
    step = np.array(1 / 35 / np.sqrt(points[0].size), np.float32)
    stored = {"s": np.array(0.05, np.float32), "z": np.array(128, np.uint8), "step": step}
    stored |= {"points": points, "zero": np.array(0, np.int8), "wide": points * step}
    lines = []
    for i in range(_CHAIN + 1):
        rounding = f"q{i} = QuantizeLinear(x{i}, s, z) d{i} = DequantizeLinear(q{i}, s, z)"
        lines.append(rounding if is_integer else f"d{i} = Identity(x{i})")
        weight = "DequantizeLinear(points, step, zero)" if is_integer else "Identity(wide)"
        conv = f"Conv<group={group}, pads={[taps // 2] * 4}>(d{i}, w{i})"
        link = f"{op}(d{i}, d{i})" if op in ("Add", "Mul") else f"{op}(d{i})"
        if i < _CHAIN:
            lines.append(f"w{i} = {weight} x{i + 1} = {conv if op in _CONVOLUTIONS else link}")
    image = f"float[1,{channels},{side},{side}]"
    text = f"g ({image} x0) => ({image} y) {{{' '.join(lines)} y = Identity(d{_CHAIN})}}"
    return parsed(text, **stored)


def work_of(op: str, channels: int, side: int, taps: int) -> Work:
    values, ends = _CHAIN * channels * side**2, 2 * channels * side**2
    if op not in _CONVOLUTIONS:
        return Work(elements=values * (op != "Identity"), crossings=ends)
    terms = taps**2 * (channels if op == "Conv" else 1)
    macs = (values * terms, 0) if op == "Conv" else (0, values * terms)
    return Work(*macs, weights=_CHAIN * channels * terms, results=values, crossings=ends)


def fit_rates(rounds: int) -> None:
    """Print the rates with the least relative error. Float's crossings are a call's own copies."""
    times = []
    for link in _LINKS:
        sessions = [HostSession(HOST, ir.from_proto(chain(*link, x))) for x in (False, True)]
        feed = {"x0": np.full((1, link[1], link[2], link[2]), 0.5, np.float32)}
        times.append(latencies_ms(sessions, Sample(feed, None), rounds))
    counts = np.array([work_of(*link) for link in _LINKS], float)
    for name, ms in zip(("float", "integers"), np.transpose(times), strict=True):
        rates, _ = nnls(counts / (1e6 * ms[:, None]), np.ones(len(ms)))
        print(f"In {name}: {Work(*(float(f'{rate:.2g}') for rate in rates))}")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet50", "mobilenetv3", "distilbert"])
    parser.add_names("--precisions", PRECISIONS)
    parser.add_sample_counts("200")
    parser.add_count("--rounds", 9, "rounds of timing")
    parser.add_argument("--rates", action="store_true", help="fit the cost rule's rates instead")
    options = parser.parse_args()
    os.environ.setdefault("NODE_PATH", str(Path(__file__).parents[1] / ".venv-web/node_modules"))
    if HOST.lack():
        sys.exit("This needs Node.js, and `make .venv-web/ready`.")
    if options.rates:
        return fit_rates(options.rounds)
    report = Report("web_target", COLUMNS, options, **{HOST.name: HOST.start()[1]["version"]})
    for model in options.models:
        contest = Contest(model, options, HOST)
        for precision in options.precisions:
            flags = ["--target", "web", "--precision", precision, *contest.calibration_flags]
            contest.enter_onnxq(f"web-{precision}", *flags)
        report.add(contest.judge(options.eval_samples or 200, options.rounds))
    report.show()
    failed = (row for row in report.rows if "failure" in row)
    sys.exit("\n".join(f"{x['model']}, {x['name']}: {x['failure']}" for x in failed) or 0)


if __name__ == "__main__":
    main()
