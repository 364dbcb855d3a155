"""Results as a Markdown table, with the same rows as JSON beside it."""

import argparse
import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.process import say

Row = dict[str, Any]

MEGABYTE = 1e6


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    number_format: str = ""
    """Empty for text."""

    def cell(self, row: Row) -> str:
        value = row.get(self.key)
        return "" if value is None else format(value, self.number_format).replace("|", "\\|")


MODEL = Column("model", "Model")
SQNR = Column("sqnr_db", "SQNR (dB)", ".1f")
AGREEMENT = Column("agreement", "Agreement (%)", ".1f")
TOP1 = Column("top1", "Top-1 (%)", ".1f")
SIZE = Column("size_mb", "Size (MB)", ".1f")
TIME = Column("seconds", "Time (s)", ".1f")
PEAK = Column("peak_mb", "Peak memory (MB)", ".0f")
LATENCY = Column("latency_ms", "Latency (ms)", ".1f")
_FAILURE = Column("failure", "Failed")


class Report:
    """The rows so far. They are saved as they come, so an interrupted run keeps what it has."""

    def __init__(
        self, name: str, columns: Sequence[Column], options: argparse.Namespace, **versions: str
    ) -> None:
        self.rows: list[Row] = []
        self.path: Path = (options.output or options.cache / "results") / f"{name}.md"
        self._columns = [*columns, _FAILURE]
        self._setting = {
            "cpu": _cpu_name(),
            "cores": os.cpu_count(),
            "python": platform.python_version(),
            "versions": {name: version(name) for name in ("onnxq", "onnxruntime")} | versions,
            "options": {k: v for k, v in vars(options).items() if not isinstance(v, Path)},
        }

    def add(self, rows: Iterable[Row]) -> None:
        self.rows += rows
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self._table(), encoding="utf-8")
        document = json.dumps({**self._setting, "rows": self.rows}, indent=2)
        self.path.with_suffix(".json").write_text(document + "\n", encoding="utf-8")

    def show(self) -> None:
        print(self._table(), end="", flush=True)
        say(f"Saved as {self.path.with_suffix('.*')}")

    def _table(self) -> str:
        """Return the table, without the columns that no row fills."""
        columns = []
        for column in self._columns:
            if any(cells := [column.cell(row) for row in self.rows]):
                width = max(map(len, [column.heading, *cells]))
                align = str.rjust if column.number_format else str.ljust
                rule = "-" * (width - 1) + (":" if column.number_format else "-")
                columns.append([align(text, width) for text in (column.heading, rule, *cells)])
        return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.machine()
