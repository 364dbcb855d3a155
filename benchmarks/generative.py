"""Measure language models and speech, beside onnxruntime-genai, llama.cpp and ONNX Runtime.

Downloads, exports and the peers' models are kept under CACHE/generative, and their scores too.
The conversions that --rows names are made again, and the others are shown as they last were.

python benchmarks/generative.py --parts int4 --rows 76MB --no-timing --llama-cpp DIR
python benchmarks/generative.py --parts baseline --baseline OLD/bin/onnxq
python benchmarks/generative.py --parts billion --depth 2 --width 256
"""

import argparse
from pathlib import Path

from harness.generative.clips import RECORDINGS
from harness.generative.parts import baseline, billion, int4, int8, no_data, whisper
from harness.generative.random_llama import WIDTH_STEP
from harness.generative.workspace import Workspace
from harness.options import Parser
from harness.process import CommandError
from harness.report import Report

PARTS = {
    "int4": int4,
    "baseline": baseline,
    "int8": int8,
    "whisper": whisper,
    "billion": billion,
    "no-data": no_data,
}
ROWS = [*dict.fromkeys((*int4.ROWS, *baseline.ROWS, *billion.ROWS))]


def parse() -> argparse.Namespace:
    parser = Parser(__doc__)
    parser.add_names("--parts", list(PARTS))
    parser.add_argument(
        "--rows",
        nargs="*",
        choices=ROWS,
        default=ROWS,
        metavar="NAME",
        help=f"convert only these, which may be none: {', '.join(ROWS)}",
    )
    parser.add_argument("--baseline", default="", metavar="COMMAND", help="runs another onnxq")
    parser.add_argument(
        "--keep-converted", action="store_true", help="measure onnxq's models from the last run"
    )
    parser.add_count("--windows", 32, "windows of 128 tokens to score")
    parser.add_count("--rounds", 11, "turns that each language model is timed for")
    parser.add_argument(
        "--no-timing", dest="rounds", action="store_const", const=0, help="only score them"
    )
    parser.add_argument(
        "--llama-cpp", type=Path, metavar="DIR", help="llama.cpp's programs; default: on PATH"
    )
    parser.add_count("--clips", 40, "synthetic clips that Whisper's conversion is given")
    parser.add_count("--speech-rounds", 3, "times that each Whisper transcribes each clip")
    parser.add_argument(
        "--recordings",
        type=Path,
        default=RECORDINGS,
        metavar="DIR",
        help=f"PocketSphinx's test data; default: {RECORDINGS}",
    )
    parser.add_count("--depth", 20, "the generated decoder's layers")
    parser.add_count("--width", 2048, f"its width, a multiple of {WIDTH_STEP}")
    parser.add_count("--samples", 16, "its calibration samples")
    options = parser.parse_args()
    if options.width % WIDTH_STEP:
        parser.error(f"--width must be a multiple of {WIDTH_STEP}")
    return options


def main() -> None:
    options = parse()
    space = Workspace(options)
    for part in options.parts:
        print(f"## {part}\n\n{PARTS[part].__doc__}\n", flush=True)
        try:
            for table in PARTS[part].tables(space, options):
                report = Report(f"generative.{part}.{table.name}", table.columns, options)
                report.add(table.rows)
                print(f"{table.caption}:\n")
                report.show()
                print(flush=True)
        except CommandError as error:
            print(f"Not measured. {error}\n", flush=True)


if __name__ == "__main__":
    main()
