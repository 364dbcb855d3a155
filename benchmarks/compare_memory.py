"""Measure the peak memory of `onnxq compare` as the samples grow.

The model and its data are generated under the cache, and removed afterwards.

python benchmarks/compare_memory.py
python benchmarks/compare_memory.py --samples 8 64
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness.generated import write_model
from harness.options import Parser, positive
from harness.process import ONNXQ, run, say
from harness.report import MEGABYTE, PEAK, TIME, Column, Report, Row

BLOCKS, WIDTH, TOKENS = 4, 256, 256
COLUMNS = (
    Column("flags", "Flags"),
    Column("samples", "Samples", "d"),
    Column("data_mb", "Data (MB)", ".0f"),
    TIME,
    PEAK,
    Column("memory_ratio", "× memory", ".2f"),
)


def measure(folder: Path, counts: list[int]) -> Iterator[Row]:
    model, converted, log = folder / "model.onnx", folder / "int8.onnx", folder / "log.txt"
    write_model(model, BLOCKS, WIDTH)
    # An .npy is read a sample at a time, where a pickle is held whole.
    files = {count: folder / f"{count}.npy" for count in counts}
    for count, path in files.items():
        np.save(path, np.random.default_rng(1).standard_normal((count, TOKENS, WIDTH), np.float32))
    calibration = files[counts[0]]
    run([*ONNXQ, "convert", model, "-o", converted, "--precision=int8", "--data", calibration], log)
    for label, flags in {
        "none": [],
        "--all --html": ["--all", "--html", folder / "r.html"],
    }.items():
        peaks = []
        for count, path in files.items():
            say(f"Comparing on {count} samples, with the flags: {label}")
            command = [*ONNXQ, "compare", model, converted, "--data", path, "--samples", count]
            done = run([*command, *flags], log)
            peaks.append(done.peak_bytes)
            yield {
                "flags": label,
                "samples": count,
                "data_mb": path.stat().st_size / MEGABYTE,
                "seconds": done.seconds,
                "peak_mb": done.peak_bytes / MEGABYTE,
                "memory_ratio": done.peak_bytes / peaks[0],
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
