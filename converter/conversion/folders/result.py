"""What `onnxq.convert` returns for a folder."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxq.conversion.accounting import WideWeights
from onnxq.conversion.folders.contents import contents_of, is_for_transformers_js, may_share_weights
from onnxq.conversion.folders.genai import settings_for
from onnxq.conversion.result import BudgetOutcome, Conversion
from onnxq.generation.client_files import as_json
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import GENAI_FILE
from onnxq.generation.towers import towers_of
from onnxq.io.atomic import keep_private
from onnxq.io.load import LoadedModel
from onnxq.io.manifest import manifest_bytes
from onnxq.io.remote.urls import Name
from onnxq.io.save import saved_size, write_model
from onnxq.io.shared_data import SharedData
from onnxq.io.whole_folder import OutputFolder
from onnxq.targets.generating import SHARES_CACHE, GeneratingTarget
from onnxq.targets.names import target_named

logger = logging.getLogger("onnxq")

# For less, the graphs keep their own files.
_LEAST_SHARED = 0.02


class FolderConversion(Conversion):
    """The evidence is of the whole folder. `model` and `plan` are of its last graph."""

    def __init__(self, graphs: Graphs, parts: list[Conversion], tokenizer: Any) -> None:
        assert graphs.layout is not None
        # An exported folder is there only as long as `graphs` is.
        self._graphs, self._root = graphs, graphs.layout.root.absolute()
        self._parts = dict(zip(graphs.models, parts, strict=True))
        self._names = {x: graphs.place_of(x) for x in graphs.models}
        loaded = [self._parts[graph] for graph in graphs.preferred]
        last, named = parts[-1], {graphs.prefix_of(x): part for x, part in self._parts.items()}
        super().__init__(
            replace(graphs.models[-1], size_bytes=graphs.size_bytes),
            last.source_data,
            last.graph,
            last.plan,
            last.evidence,
            [f"{x} {warning}".lstrip() for x, part in named.items() for warning in part.warnings],
            _joined_wide_weights(parts),
            [island for part in parts for island in part.float_islands],
            is_broken=last.is_broken,
            force=last.force,
            budget=_joined_budget(named),
            candidates=[
                replace(x, name=f"{prefix} {x.name}".lstrip())
                for prefix, part in named.items()
                for x in part.candidates
            ],
        )
        self.plans = {prefix: part.plan for prefix, part in named.items()}
        newest = max(loaded, key=lambda part: (part.opset, part.oldest_onnxruntime or ""))
        self.opset, self.oldest_onnxruntime = newest.opset, newest.oldest_onnxruntime
        place = Path(self._names[graphs.models[-1]]).parent
        towers = {(place / x).as_posix(): y for x, y in towers_of(last.graph).items()}
        theirs = {*self._names.values(), *graphs.client_files}
        self._towers = {name: x for name, x in towers.items() if name not in theirs}
        self._shared = self._shared_data()
        split = [x for x, part in self._parts.items() if part.needs_data_file and not self._shared]
        self._data = {graph: _data_name(graph, graphs) for graph in split}
        self._split_towers = [*self._towers] if last.needs_data_file else []
        with_data = [*map(self._names.__getitem__, split), *self._split_towers]
        self._contents = contents_of(graphs, tokenizer, with_data)
        if isinstance(target := target_named(last.plan.target), GeneratingTarget):
            self._describe_for(target)
        self.left_behind = graphs.left_behind()
        """What the original's folder holds, and no client reads."""
        names = [*self._contents, *self._names.values(), *self._towers, *self._data.values()]
        sizes = (
            len(x) if isinstance(x, bytes) else x.stat().st_size for x in self._contents.values()
        )
        self.size_bytes = sum(x.size_bytes for x in parts) + sum(sizes)
        if shared := self._shared:
            names.append((place / shared.name).as_posix())
            self.size_bytes += shared.size_bytes
            self.size_bytes += sum(len(shared.graph_of(x.graph)) - x.size_bytes for x in parts)
        self.size_bytes += sum(map(saved_size, self._towers.values()))
        self.size_bytes += manifest_bytes("convert", names)

    def _shared_data(self) -> SharedData | None:
        if not may_share_weights(self._graphs):
            return None
        # Optimum downloads a graph's data under this name, before it opens any graph.
        name = f"{Path(self._names[self._graphs.models[-1]]).name}_data"
        shared = SharedData([part.graph for part in self._parts.values()], name)
        # A size limit has counted on it.
        is_limited = any(part.max_size for part in self._parts.values())
        least = 1 if is_limited else _LEAST_SHARED * shared.size_bytes
        return shared if shared.saved_bytes >= least else None

    def _describe_for(self, target: GeneratingTarget) -> None:
        settings = settings_for(self._graphs, target)
        search = settings.setdefault("search", {})
        if not (reason := target.why_cache_is_copied(self.graph)):
            search[SHARES_CACHE] = True
        elif not search.get(SHARES_CACHE):
            self.warnings.append(
                f"{target.title} will copy the cache for each token, which is slower: {reason}. "
                "Most models avoid that as `onnxq export hf:ID --cache` writes them."
            )
            logger.warning("%s", self.warnings[-1])
        self._contents[GENAI_FILE] = as_json(settings)

    def _broken_name(self, path: Name) -> Path:
        return Path(f"{Path(path)}.broken")

    def _write(self, path: Name, force: bool) -> None:
        output = OutputFolder(path, "convert", force, self._root)
        with output.replacing() as folder:
            for name in (*self._contents, *self._names.values()):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name, content in self._contents.items():
                if isinstance(content, bytes):
                    (folder / name).write_bytes(content)
                else:
                    keep_private(shutil.copyfile(content, folder / name), [content])
            self._write_graphs(folder)
            for name, tower in self._towers.items():
                data = folder / f"{name}_data" if name in self._split_towers else None
                with self.source_data:
                    write_model(tower, folder / name, data)
                for file in filter(None, (folder / name, data)):
                    keep_private(file, self._originals)
        self.size_bytes = output.size_bytes

    def _write_graphs(self, folder: Path) -> None:
        files = {graph: folder / name for graph, name in self._names.items()}
        if not self._shared:
            for graph, file in files.items():
                data = file.with_name(self._data[graph]) if graph in self._data else None
                self._parts[graph].write(file, data)
            return
        with ExitStack() as guards:
            for graph, part in self._parts.items():
                guards.enter_context(part.source_data)
                files[graph].write_bytes(self._shared.graph_of(part.graph))
            data = self._shared.write(files[graph].parent)
        for file in (*files.values(), data):
            keep_private(file, [x for part in self._parts.values() for x in part._originals])

    def to_dict(self) -> dict[str, Any]:
        graphs = {
            self._names[graph]: {
                "size_bytes": part.size_bytes,
                "original_size_bytes": part.original_size_bytes,
                "opset": part.opset,
            }
            for graph, part in self._parts.items()
        }
        return super().to_dict() | {"graphs": graphs, "left_behind": self.left_behind}


def _data_name(graph: LoadedModel, graphs: Graphs) -> str:
    """Weights keep their file's name if it is theirs alone. transformers.js knows only one."""
    name, data = Path(graphs.place_of(graph)).name, graph.files[1:]
    is_own = len(data) == 1 and sum(data[0] in other.files for other in graphs.models) == 1
    return data[0].name if is_own and not is_for_transformers_js(graphs) else f"{name}_data"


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
