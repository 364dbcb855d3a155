"""The files of a run: downloads, exports and the peers' models, which are kept, and onnxq's."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from harness.environments import python_for
from harness.memo import remembered
from harness.process import ONNXQ, Command, Run, run, say
from harness.report import MEGABYTE, Row

GRAPH = "model.onnx"
_COST = ".cost.json"
_BENCHMARKS = Path(__file__).resolve().parents[2]
_SETTINGS = {".jinja", ".json", ".md", ".model", ".txt"}


class Workspace:
    """Every model is a folder here, even one that is a single file."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._cache: Path = options.cache
        self._keep_converted: bool = options.keep_converted
        self._made: set[Path] = set()
        self.rows: list[str] = options.rows
        self.root = self._cache / "generative"
        self.root.mkdir(parents=True, exist_ok=True)
        self.calibration_text: Path = options.shared / "data/text/wikitext2_valid.txt"
        self._shared: Path = options.shared

    def test_texts(self) -> dict[str, Path]:
        """Return text of the calibration's kind, and of another. Nothing calibrates on them."""

        def make(folder: Path) -> None:
            table = (self._shared / "data/text/sst2_dev.tsv").read_text(encoding="utf-8")
            sentences = (line.split("\t")[0].strip() for line in table.splitlines()[1:])
            folder.mkdir()
            (folder / "dev.txt").write_text("\n".join(sentences), encoding="utf-8")

        wikitext = self._shared / "data/text/wikitext2_test.txt"
        return {"wikitext": wikitext, "sst2": self.kept("sst2", make) / "dev.txt"}

    def kept(self, name: str, make: Callable[[Path], object], source: Path | None = None) -> Path:
        """Return the folder `name`. `make` writes it if it is missing, or older than `source`."""
        folder = self.root / name
        if folder.exists() and source and source.stat().st_mtime > folder.stat().st_mtime:
            shutil.rmtree(folder)
        if not folder.exists():
            say(f"Making {folder}")
            # An interrupted run leaves no half of a folder for the next to trust.
            with tempfile.TemporaryDirectory(prefix="making-", dir=self.root) as scratch:
                make(draft := Path(scratch, name))
                draft.rename(folder)
        return folder

    def download(self, name: str, model: str, *patterns: str) -> Path:
        def make(folder: Path) -> None:
            snapshot_download(model, local_dir=folder, allow_patterns=list(patterns))
            shutil.rmtree(folder / ".cache")

        return self.kept(name, make)

    def export(self, name: str, model: str, single_file: bool = False) -> Path:
        def make(folder: Path) -> None:
            output = ["-o", folder / GRAPH] if single_file else ["--cache", "-o", folder]
            self.run(name, [*ONNXQ, "export", f"hf:{model}", *output])

        return self.kept(name, make)

    def convert(self, source: Path, precision: str, *flags: object) -> Path:
        """Return what `onnxq convert` makes of a folder, or of the graph in one."""
        is_file = source.is_file()
        origin = source.parent if is_file else source
        name = f"{origin.name}.onnxq-{precision}"

        def make(folder: Path) -> None:
            output = folder / GRAPH if is_file else folder
            command = [*ONNXQ, "convert", source, "--force", "-o", output, "--precision", precision]
            self.run(name, [*command, *flags])

        if not self._keep_converted:
            shutil.rmtree(self.root / name, ignore_errors=True)
        return self.kept(name, make, origin)

    def row(self, row: str, source: Path, *flags: object, onnxq: Command = ONNXQ) -> Path | None:
        """Return `source` in int4: converted now if `--rows` names it, or else as it last was."""
        folder = self.root / f"{source.name}.{row}"

        def make(draft: Path) -> None:
            data = ["--precision", "int4_weight", "--data", self.calibration_text]
            done = self.run(folder.name, [*onnxq, "convert", source, "-o", draft, *data, *flags])
            figures = {"seconds": done.seconds, "cpu_seconds": done.cpu_seconds}
            (draft / _COST).write_text(
                json.dumps(figures | {"peak_mb": done.peak_bytes / MEGABYTE})
            )

        if row not in self.rows or not onnxq:
            return folder if folder.exists() else None
        if not self._keep_converted and folder not in self._made:
            shutil.rmtree(folder, ignore_errors=True)
        self._made.add(folder)
        return self.kept(folder.name, make, source)

    def remembered(
        self, name: str, folders: list[Path], key: object, make: Callable[[], Any]
    ) -> Any:
        """Return what `make` gave, unless `key` or a file of these folders has changed since."""
        stamps = [
            (x.name, x.stat().st_mtime_ns) for folder in folders for x in sorted(folder.iterdir())
        ]
        return remembered(self._cache / "scores" / f"generative.{name}.json", [stamps, key], make)

    def run(self, name: str, command: Command) -> Run:
        return run(command, self.log(name))

    def log(self, name: str) -> Path:
        return self._cache / "logs" / f"generative.{name}.log"

    def python(self, tool: str) -> Path:
        return python_for(tool, self._cache)

    def call(self, tool: str, function: str, **keywords: object) -> Any:
        """Return the result of `MODULE.FUNCTION` in the package `peers`, run where `tool` is."""
        python = ["env", f"PYTHONPATH={_BENCHMARKS}", self.python(tool)]
        arguments = [function, json.dumps(keywords, default=str)]
        done = self.run(function, [*python, "-m", "harness.generative.peers", *arguments])
        return json.loads(done.stdout.splitlines()[-1])


def size(folder: Path) -> Row:
    """Return the size of the graphs and weights: all but the tokenizer and the settings."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix not in _SETTINGS]
    return {"size_mb": sum(path.stat().st_size for path in files) / MEGABYTE}


def cost(folder: Path) -> Row:
    """Return the times and the peak memory of the conversion, for a folder of `Workspace.row`."""
    return json.loads(file.read_text()) if (file := folder / _COST).exists() else {}
