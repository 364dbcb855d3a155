"""Measure the peak memory of `onnxq compare --all --html` as the samples grow.

The model and its data are generated under the cache, and removed afterwards.

python benchmarks/compare_memory.py
python benchmarks/compare_memory.py --samples 8 64
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness.generated import write_model
from harness.options import Parser, positive
from harness.process import ONNXQ, run, say
from harness.report import MEGABYTE, PEAK, Column, Report, Row

BLOCKS, WIDTH, TOKENS = 2, 256, 256
COLUMNS = (
    Column("source", "Data"),
    Column("samples", "Samples", "d"),
    Column("data_mb", "Data (MB)", ".0f"),
    PEAK,
    Column("memory_ratio", "× memory", ".2f"),
)
# A file's mapped pages count as resident, so a stream shows what compare itself holds.
STREAMED = f"""
import sys, numpy, onnxq
model, converted, report, count = sys.argv[1:]
random = numpy.random.default_rng(1)
feeds = (dict(x0=random.standard_normal((1, {TOKENS}, {WIDTH}), "f")) for _ in range(int(count)))
onnxq.compare(model, converted, data=feeds, samples=int(count), all=True, html=report)
"""


def measure(folder: Path, counts: list[int]) -> Iterator[Row]:
    model, converted, log = folder / "model.onnx", folder / "int8.onnx", folder / "log.txt"
    write_model(model, BLOCKS, WIDTH)
    files = {count: folder / f"{count}.npy" for count in counts}
    for count, path in files.items():
        np.save(path, np.random.default_rng(1).standard_normal((count, TOKENS, WIDTH), np.float32))
    calibration = files[counts[0]]
    run([*ONNXQ, "convert", model, "-o", converted, "--precision=int8", "--data", calibration], log)
    report = folder / "report.html"
    from_file = [*ONNXQ, "compare", model, converted, "--all", "--html", report]
    commands = {
        "generator": lambda count: [
            sys.executable,
            "-c",
            STREAMED,
            model,
            converted,
            report,
            count,
        ],
        ".npy": lambda count: [*from_file, "--data", files[count], "--samples", count],
    }
    for source, command in commands.items():
        peaks = []
        for count in counts:
            say(f"Comparing on {count} samples: {source}")
            peaks.append(run(command(count), log).peak_bytes)
            yield {
                "source": source,
                "samples": count,
                "data_mb": files[count].stat().st_size / MEGABYTE,
                "peak_mb": peaks[-1] / MEGABYTE,
                "memory_ratio": peaks[-1] / peaks[0],
            }


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument(
        "--samples", type=positive, nargs="+", default=[8, 80, 800], help="default: 8 80 800"
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    report = Report("compare_memory", COLUMNS, options)
    with tempfile.TemporaryDirectory(prefix="compare-memory-", dir=options.cache) as folder:
        for row in measure(Path(folder), options.samples):
            report.add([row])
    report.show()


if __name__ == "__main__":
    main()
