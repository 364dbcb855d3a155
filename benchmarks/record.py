"""Time programs alone and under `onnxq record`.

python benchmarks/record.py
python benchmarks/record.py --programs stream images --runs 3
"""

import argparse
import shutil
import sys
from pathlib import Path

from harness.options import Parser
from harness.process import ONNXQ, run, say
from harness.report import MEGABYTE, Column, Report, Row

LOOP = Path(__file__).parent / "harness/feeding_loop.py"
# Each takes about 8 s, and has nothing to do but feed its model, which is the worst case.
PROGRAMS = {
    "tiny": ("mnist_cntk", 250_000),
    "stream": ("silero_vad_16k_op15", 80_000),
    "images": ("ultraface_rfb320", 1500),
    "repeats": ("ultraface_rfb320", 1500),
    "detector": ("yolox_nano", 300),
}
COLUMNS = (
    Column("program", "Program"),
    Column("model", "Model"),
    Column("calls", "Calls", ",d"),
    Column("alone_s", "Alone (s)", ".2f"),
    Column("recorded_s", "Recorded (s)", ".2f"),
    Column("added_s", "Added (s)", ".2f"),
    Column("ratio", "Ratio", ".2f"),
    Column("size_mb", "Recording (MB)", ".1f"),
    Column("same", "Same answers"),
)


def measure(name: str, options: argparse.Namespace) -> Row:
    model, calls = PROGRAMS[name]
    file = options.shared / f"data/third_party_models/{model}.onnx"
    program = [sys.executable, LOOP, file, calls, 1 if name == "repeats" else calls]
    output, log = options.cache / "recordings" / name, options.cache / f"logs/record.{name}.log"
    say(name)
    commands = program, [*ONNXQ, "record", "-o", output, "--", *program]
    pairs = []
    for _ in range(options.runs):
        shutil.rmtree(output, ignore_errors=True)
        pairs.append([run(command, log) for command in commands])
    alone_s, recorded_s = (min(x.seconds for x in runs) for runs in zip(*pairs, strict=True))
    return {
        "program": name,
        "model": model,
        "calls": calls,
        "alone_s": alone_s,
        "recorded_s": recorded_s,
        "added_s": recorded_s - alone_s,
        "ratio": recorded_s / alone_s,
        "size_mb": sum(x.stat().st_size for x in output.iterdir()) / MEGABYTE,
        "same": "yes" if len({x.stdout for pair in pairs for x in pair}) == 1 else "no",
    }


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--programs", PROGRAMS)
    parser.add_count("--runs", 1, "times to run each, of which the fastest counts")
    options = parser.parse_args()
    report = Report("record", COLUMNS, options)
    for name in options.programs:
        report.add([measure(name, options)])
    report.show()


if __name__ == "__main__":
    main()
