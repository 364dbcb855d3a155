"""Convert with --target web, and score and time each file on onnxruntime-web's WASM backend.

It runs under Node.js on one thread, as a page without cross-origin isolation does, and needs
`make .venv-web/ready`. Exits 1 if a file does not convert or run.

python benchmarks/web_target.py
python benchmarks/web_target.py --models mobilenetv3 --precisions int8 --eval-samples 20
"""

import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fixtures import web
from harness import workloads
from harness.contest import FLOAT32, Contest
from harness.options import Parser
from harness.process import say
from harness.report import AGREEMENT, LATENCY, MODEL, SIZE, SQNR, Column, Report, Row
from harness.scoring import Array, Sample, Session, read_samples

PRECISIONS = ("int8", "int8_weight", "int4_weight", "fp16")
# The engine compiles a kernel fully only once it has run for a while.
_WARMING_RUNS = 3

COLUMNS = (
    MODEL,
    Column("precision", "Format"),
    AGREEMENT,
    SQNR,
    SIZE,
    LATENCY,
    Column("latency_share", "Time / float32", ".2f"),
)


class WasmSession(web.Session):
    """With the interface of the harness's `Session`."""

    def run(self, sample: Sample) -> dict[str, Array]:
        return self.timed(sample.feed)[0]


class OnWasm(Contest):
    def judge_on(self, node: web.Node, count: int | None, rounds: int) -> list[Row]:
        """Score against float32 on ONNX Runtime, and time against float32 on WASM."""
        samples, sessions = read_samples(self.workload.validation, count), {}
        for name, file in self._files.items():
            with self._attempt(name, RuntimeError):
                sessions[name] = WasmSession(node, file)
        say(f"{self.workload.name}: scoring on {len(samples)} samples")
        with ThreadPoolExecutor(1) as pool:
            self._score(sessions | {FLOAT32: Session(self.workload.model)}, samples, pool)
        sound = {name: x for name, x in sessions.items() if "failure" not in self.rows[name]}
        say(f"{self.workload.name}: timing {rounds} rounds")
        feed = samples[0].feed
        turns = [[x.timed(feed)[1] for x in sound.values()] for _ in range(_WARMING_RUNS + rounds)]
        medians = map(statistics.median, zip(*turns[_WARMING_RUNS:], strict=True))
        times = dict(zip(sound, medians, strict=True))
        for name, ms in times.items():
            self.rows[name].update(latency_ms=ms, latency_share=ms / times.get(FLOAT32, ms))
        return [row | {"precision": name.removeprefix("web-")} for name, row in self.rows.items()]


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet18", "mobilenetv3", "distilbert"])
    parser.add_names("--precisions", PRECISIONS)
    parser.add_sample_counts("200")
    parser.add_count("--rounds", 9, "timed runs of each file, in turns")
    options = parser.parse_args()
    if lack := web.lack_of("node"):
        sys.exit(f"This {lack}.")
    release = json.loads((web.PACKAGE / "package.json").read_text())["version"]
    report = Report("web_target", COLUMNS, options, **{"onnxruntime-web": release})
    for model in options.models:
        contest = OnWasm(model, options)
        for precision in options.precisions:
            flags = ["--target", "web", "--precision", precision, *contest.calibration_flags]
            contest.enter_onnxq(f"web-{precision}", *flags)
        with web.node() as node:
            report.add(contest.judge_on(node, options.eval_samples or 200, options.rounds))
    report.show()
    failed = (row for row in report.rows if "failure" in row)
    sys.exit("\n".join(f"{x['model']}, {x['name']}: {x['failure']}" for x in failed) or 0)


if __name__ == "__main__":
    main()
