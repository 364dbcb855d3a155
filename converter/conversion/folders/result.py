"""What `onnxq.convert` returns for a folder."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxq.conversion.result import Conversion
from onnxq.generation.graphs import Graphs, prefixed
from onnxq.io.remote.urls import Location
from onnxq.io.whole_folder import replacing_folder
from onnxq.passes.core.plan import Plan


class FolderConversion(Conversion):
    """The evidence is of the whole folder. `model` is the decoder that runtimes prefer."""

    def __init__(self, graphs: Graphs, parts: list[Conversion], read: Sequence[Location]) -> None:
        assert graphs.layout is not None
        vars(self).update(vars(parts[-1]))
        self._graphs, self._root, self._read = graphs, graphs.layout.root, read
        self._parts = list(zip(graphs.models, parts, strict=True))
        self._loaded = [part for graph, part in self._parts if graph in graphs.preferred]
        self.original_size_bytes = graphs.size_bytes
        self.size_bytes = sum(part.size_bytes for part in self._loaded)
        own = {file for graph in graphs.models for file in graph.files}
        self.copied = [file for file in graphs.layout.files() if file not in own]
        """The tokenizer, the settings and whatever else the folder holds."""
        if len(parts) > 1:
            self._join({graphs.prefix_of(graph): part for graph, part in self._parts})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the folder, whole or not at all. Every file keeps its name."""
        with replacing_folder(path, [self._root, *self._read]) as folder:

            def place_of(file: Location) -> Path:
                place = folder / Path(file).relative_to(self._root)
                place.parent.mkdir(parents=True, exist_ok=True)
                return place

            for file in self.copied:
                shutil.copyfile(file, place_of(file))
            readers = Counter(file for graph, _ in self._parts for file in graph.files)
            for graph, part in self._parts:
                place, data = place_of(graph.files[0]), graph.files[1:]
                is_own = len(data) == 1 and readers[data[0]] == 1
                part.write(place, data[0].name if is_own else f"{place.name}_data")
        self.size_bytes = sum(part.size_bytes for part in self._loaded)

    def to_dict(self) -> dict[str, Any]:
        graphs = {
            Path(graph.label).relative_to(self._root).as_posix(): {
                "size_bytes": part.size_bytes,
                "original_size_bytes": part.original_size_bytes,
                "opset": part.opset,
            }
            for graph, part in self._parts
        }
        return super().to_dict() | {"graphs": graphs}

    def _join(self, parts: dict[str, Conversion]) -> None:
        """List what every graph has, by names that start with the graph's."""
        last, every = self.plan, parts.values()
        self.plan = plan = Plan(last.precision, last.fallback, last.loss, target=last.target)
        plan.half_type, plan.half_nodes, plan.other_weights = last.half_type, last.half_nodes, {}
        for prefix, own in ((prefix, part.plan) for prefix, part in parts.items()):
            for name, x in own.layers.items():
                plan.layers[prefix + name] = prefixed(x, prefix)
            plan.float32 |= {prefix + name: reason for name, reason in own.float32.items()}
            plan.other_weights |= {prefix + n: x for n, x in (own.other_weights or {}).items()}
            for step, names in own.steps.items():
                plan.record_step(step, [prefix + name for name in names])
        self.warnings = [f"{x} {warning}" for x, part in parts.items() for warning in part.warnings]
        self.float_islands = [island for part in every for island in part.float_islands]
        total = sum(part.original_size_bytes for part in every)
        self.wide_weights = [
            replace(group, percent=group.percent * part.original_size_bytes / total)
            for part in every
            for group in part.wide_weights
        ]
        newest = max(self._loaded, key=lambda part: part.opset)
        self.opset, self.oldest_onnxruntime = newest.opset, newest.oldest_onnxruntime
        if self.budget:
            found = ((prefix, part.budget) for prefix, part in parts.items() if part.budget)
            widened = [prefix + name for prefix, budget in found for name in budget.widened]
            self.budget = replace(self.budget, widened=widened)
