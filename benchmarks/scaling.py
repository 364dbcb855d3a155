"""Measure how time and memory grow with the model's size, the samples and the nodes.

The models are generated under the cache and removed afterwards.

python benchmarks/scaling.py
python benchmarks/scaling.py --megabytes 100 --width 1024 --samples 16 --nodes 200
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.generated import NODES_PER_BLOCK, write_data, write_model
from harness.options import Parser
from harness.process import ONNXQ, CommandError, run, say
from harness.report import MEGABYTE, PEAK, SQNR, TIME, Column, Report, Row

GROWTH = 10
PRECISIONS = ("fp16", "int8")

COLUMNS = (
    Column("name", "Run"),
    Column("model_mb", "Model (MB)", ".1f"),
    Column("data_mb", "Data (MB)", ".1f"),
    SQNR,
    TIME,
    PEAK,
    Column("peak_to_model", "Peak / model", ".2f"),
    Column("time_ratio", "× time", ".1f"),
    Column("memory_ratio", "× memory", ".2f"),
    Column("memory_ratio_less_data", "× memory, less data", ".2f"),
)


class Case:
    """A generated model with its data, on which onnxq's commands are measured."""

    def __init__(
        self, folder: Path, label: str, *, blocks: int, width: int, samples: int, tokens: int
    ) -> None:
        self._folder, self._label, self._samples = folder, label, samples
        self._model, self._data = folder / "model.onnx", folder / "data.pickle"
        self._sizes = {
            "model_mb": write_model(self._model, blocks, width) / MEGABYTE,
            "data_mb": write_data(self._data, samples, tokens, width) / MEGABYTE,
        }

    def convert(self, precision: str) -> Row:
        flags = ["--precision", precision, "--samples", self._samples]
        return self._measure(
            "convert", precision, *flags, "--force", "-o", self._converted(precision)
        )

    def compare(self, precision: str) -> Row:
        return self._measure("compare", precision, self._converted(precision))

    def _converted(self, precision: str) -> Path:
        return self._folder / f"{precision}.onnx"

    def _measure(self, verb: str, precision: str, *words: object) -> Row:
        row: Row = {"name": f"{verb} {precision}, {self._label}", **self._sizes}
        say(row["name"])
        log = self._folder.parent / "logs" / f"{verb}.{precision}.{self._label}.log"
        try:
            done = run([*ONNXQ, verb, self._model, *words, "--data", self._data, "--json"], log)
        except CommandError as error:
            return row | {"failure": str(error)}
        return row | {
            "sqnr_db": json.loads(done.stdout).get("sqnr_db"),
            "seconds": done.seconds,
            "peak_mb": done.peak_bytes / MEGABYTE,
        }


def large_model(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Convert and compare a model too large for one protobuf."""
    blocks = math.ceil(options.megabytes * MEGABYTE / (4 * options.width**2))
    case = Case(
        folder, "large model", blocks=blocks, width=options.width, samples=options.samples, tokens=8
    )
    for precision in PRECISIONS:
        for command in (case.convert, case.compare):
            if "failure" not in (row := command(precision)):
                row["peak_to_model"] = row["peak_mb"] / row["model_mb"]
            yield row


def more_samples(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Calibrate on some samples, then on ten times as many."""
    few, many = (
        Case(folder, f"{n} samples", blocks=16, width=512, samples=n, tokens=64).convert("int8")
        for n in (options.samples, GROWTH * options.samples)
    )
    if add_ratios(few, many):
        extra_data = many["data_mb"] - few["data_mb"]
        many["memory_ratio_less_data"] = (many["peak_mb"] - extra_data) / few["peak_mb"]
    yield from (few, many)


def more_nodes(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Convert a deep, thin model, then one with ten times the nodes."""
    blocks = math.ceil(options.nodes / NODES_PER_BLOCK)
    for precision in PRECISIONS:
        rows = []
        for count in (blocks, GROWTH * blocks):
            label = f"{count * NODES_PER_BLOCK} nodes"
            case = Case(folder, label, blocks=count, width=32, samples=32, tokens=8)
            rows.append(case.convert(precision))
        add_ratios(*rows)
        yield from rows


def add_ratios(small: Row, large: Row) -> bool:
    """Give `large` its time and memory as ratios to those of `small`, unless either failed."""
    if "failure" in small or "failure" in large:
        return False
    large["time_ratio"] = large["seconds"] / small["seconds"]
    large["memory_ratio"] = large["peak_mb"] / small["peak_mb"]
    return True


PARTS: dict[str, Callable[[Path, argparse.Namespace], Iterator[Row]]] = {
    "size": large_model,
    "samples": more_samples,
    "nodes": more_nodes,
}


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--parts", list(PARTS))
    parser.add_count("--megabytes", 2200, "the size of the large model")
    parser.add_count("--width", 2048, "the side of each of its weights")
    parser.add_count("--samples", 128, "its calibration samples, and the smaller sample count")
    parser.add_count("--nodes", 2000, "the smaller node count")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    report = Report("scaling", COLUMNS, options)
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="scaling-", dir=options.cache) as folder:
            for row in PARTS[part](Path(folder), options):
                report.add([row])
    report.show()


if __name__ == "__main__":
    main()
