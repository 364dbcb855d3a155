"""What `onnxq.convert` returns for a folder."""

import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxq.conversion.accounting import WideWeights
from onnxq.conversion.result import BudgetOutcome, Conversion
from onnxq.generation.graphs import Graphs, prefixed
from onnxq.io.identity import FileSet
from onnxq.io.remote.urls import Location
from onnxq.io.whole_folder import replacing_folder
from onnxq.passes.core.plan import Plan


class FolderConversion(Conversion):
    """The evidence is of the whole folder. `model` is the decoder that runtimes prefer."""

    def __init__(self, graphs: Graphs, parts: list[Conversion], read: Sequence[Location]) -> None:
        assert graphs.layout is not None
        self._root, self._read = graphs.layout.root, read
        self._parts = list(zip(graphs.models, parts, strict=True))
        self._loaded = [part for graph, part in self._parts if graph in graphs.preferred]
        last, named = parts[-1], {graphs.prefix_of(graph): part for graph, part in self._parts}
        super().__init__(
            replace(graphs.models[-1], size_bytes=graphs.size_bytes),
            FileSet(),
            last.source_data,
            last.graph,
            _joined_plan(named) if len(parts) > 1 else last.plan,
            last.evidence,
            [f"{x} {warning}".lstrip() for x, part in named.items() for warning in part.warnings],
            _joined_budget(named),
            _joined_wide_weights(parts),
            [island for part in parts for island in part.float_islands],
        )
        newest = max(self._loaded, key=lambda part: (part.opset, part.oldest_onnxruntime or ""))
        self.opset, self.oldest_onnxruntime = newest.opset, newest.oldest_onnxruntime
        self.size_bytes = sum(part.size_bytes for part in self._loaded)
        own = {file for graph in graphs.models for file in graph.files}
        self.copied = [file for file in graphs.layout.files() if file not in own]
        """The tokenizer, the settings and whatever else the folder holds."""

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


def _joined_plan(parts: Mapping[str, Conversion]) -> Plan:
    """List the layers of every graph, by names that start with the graph's. It is not replayed."""
    *_, last = (part.plan for part in parts.values())
    plan = Plan(last.precision, last.fallback, last.loss, target=last.target)
    plan.half_type, plan.other_weights = last.half_type, {}
    for prefix, own in ((prefix, part.plan) for prefix, part in parts.items()):
        plan.layers |= {prefix + name: prefixed(x, prefix) for name, x in own.layers.items()}
        plan.half_nodes += [prefix + name for name in own.half_nodes]
        plan.float32 |= {prefix + name: reason for name, reason in own.float32.items()}
        plan.other_weights |= {prefix + n: x for n, x in (own.other_weights or {}).items()}
        for step, names in own.steps.items():
            plan.record_step(step, [prefix + name for name in names])
    return plan


def _joined_budget(parts: Mapping[str, Conversion]) -> BudgetOutcome | None:
    budgets = {prefix: part.budget for prefix, part in parts.items() if part.budget}
    widened = [prefix + name for prefix, budget in budgets.items() for name in budget.widened]
    return replace([*budgets.values()][-1], widened=widened) if budgets else None


def _joined_wide_weights(parts: list[Conversion]) -> list[WideWeights]:
    total = sum(part.original_size_bytes for part in parts)
    return [
        replace(group, percent=group.percent * part.original_size_bytes / total)
        for part in parts
        for group in part.wide_weights
    ]
