"""A folder whose graphs a recorded program runs. Each is converted and judged on its own feeds."""

import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.folders.options import options_by_graph
from onnxq.conversion.folders.result import FolderConversion
from onnxq.conversion.folders.sizes import run_in_turn
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.result import Conversion
from onnxq.data.recordings import Recording, is_recording
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import Layout
from onnxq.io.load import LoadedModel
from onnxq.io.marks import holds
from onnxq.io.reads import note_read
from onnxq.io.remote.urls import Name, located

_WORST_FIRST = ("broken", "degraded", "unknown", "good")


class RecordedGraphs(Graphs):
    """Its `models` are the graphs that have feeds. The others are among the `client_files`."""

    def __init__(self, root: Path, data: Name) -> None:
        note_read(root)
        recording, files = Recording(located(data)), [*_files_under(root)]
        graphs = [file for file in files if file.suffix.lower() == ".onnx"]
        if not (fed := [*filter(recording.feeds_of, graphs)]):
            raise recording.refusal(f"any .onnx file in {root}")
        super().__init__(Layout(root, (tuple(fed),)))
        others = [graph for graph in graphs if graph not in fed]
        self.unconverted = [graph.relative_to(root).as_posix() for graph in others]
        # One of the others may share the external data of a graph that is converted.
        data_files = (file for model in self.models for file in model.files[1:])
        shared = {x for x in data_files if any(holds(y, os.fsencode(x.name)) for y in others)}
        replaced = {*self.files} - shared
        self.client_files = {x.relative_to(root).as_posix(): x for x in files if x not in replaced}

    def name_of(self, model: LoadedModel) -> str:
        """Each stage of a pipeline may have a folder of its own, with a `model.onnx`."""
        return ".".join(Path(self.place_of(model)).with_suffix("").parts)

    def convert(self, config: ConvertConfig) -> Iterator[Conversion]:
        # All are made first, since that is what refuses bad input.
        return run_in_turn(self, [*map(Pipeline, self.models, options_by_graph(self, config))])


class RecordedConversion(FolderConversion):
    """The evidence is the worst graph's. Nothing here runs the graphs together."""

    def __init__(self, graphs: RecordedGraphs, parts: list[Conversion], tokenizer: Any) -> None:
        super().__init__(graphs, parts, tokenizer)
        self.unconverted = graphs.unconverted
        graph, worst = min(self._parts.items(), key=lambda pair: _rank(pair[1]))
        self.is_broken, self.evidence = worst.is_broken, worst.evidence
        if len(parts) > 1:
            finding = f"in {self._names[graph]}, {worst.evidence.finding}"
            self.evidence = replace(
                worst.evidence, finding=finding, latency_ms=None, original_latency_ms=None
            )
        for graph in self._data:
            while (
                Path(self._names[graph]).with_name(self._data[graph]).as_posix() in self._contents
            ):
                self._data[graph] += ".new"

    def to_dict(self) -> dict[str, Any]:
        facts: dict[str, Any] = super().to_dict() | {"unconverted": self.unconverted}
        for graph, part in self._parts.items():
            own = {"precision": part.plan.precision, **asdict(part.evidence)}
            facts["graphs"][self._names[graph]] |= own
        return facts


def _rank(part: Conversion) -> tuple[int, float]:
    return _WORST_FIRST.index(part.evidence.verdict or "unknown"), part.evidence.rank


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield all that a program may read. Hidden files are a tool's own, and feeds are private."""
    if (real := folder.resolve()) in above or is_recording(folder):
        return
    for entry in sorted(x for x in folder.iterdir() if not x.name.startswith(".")):
        if entry.is_dir():
            yield from _files_under(entry, (*above, real))
        elif entry.is_file():
            yield entry
