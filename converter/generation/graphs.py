"""What a user calls a model: one file, or a folder of graphs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar, cast

from onnxq.data.beside import places_in
from onnxq.data.config import DataConfig
from onnxq.generation.chain import Chain
from onnxq.generation.client_files import CLIENT_FILES, client_files, left_behind
from onnxq.generation.layout import CONFIG_FILE, Layout, is_folder, missing
from onnxq.generation.prompts import holds_prompts
from onnxq.generation.signature import has_cache, needs_encoder
from onnxq.generation.towers import TOWERS
from onnxq.io.ledger import current_ledger
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.io.manifest import MANIFEST
from onnxq.io.reads import note_listed
from onnxq.io.remote.urls import Location, Name, beside, located
from onnxq.passes.core.defaults import defaults_of, without_defaults
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import fed_inputs, name_of

T = TypeVar("T")

_NAME_FIELDS = ("name", "alias", "node", "tensor")


class Graphs:
    def __init__(self, source: ModelSource | Layout, label: str | None = None) -> None:
        """`label` is for a model that has no file."""
        found = Layout.of(Path(source)) if is_folder(source) else source
        self.layout = found if isinstance(found, Layout) else None
        sources = found.graphs if isinstance(found, Layout) else [found]
        self.models = [*map(load_model, sources)]
        """The encoder first, and the decoder that runtimes prefer last."""
        if label and not self.models[0].files:
            self.models = [replace(self.models[0], label=label)]
        self.label = os.fspath(self.layout.root) if self.layout else self.models[0].label
        if self.layout:
            current_ledger().protect([self.layout.root])
        # These are parts of the model, even where this call has no use for them.
        for file in self.files[:1]:
            note_listed(places_in(beside(file, "."), CLIENT_FILES))

    @property
    def files(self) -> list[Location]:
        """The graphs with their external data, which some may share."""
        return [*dict.fromkeys(file for model in self.models for file in model.files)]

    @cached_property
    def client_files(self) -> dict[str, Path]:
        found = client_files(self.layout) if self.layout else {}
        return {name: file for name, file in found.items() if file not in self.files}

    @property
    def preferred(self) -> list[LoadedModel]:
        """The graphs that a runtime loads."""
        return self._models_at(self.layout.chains[0]) if self.layout else self.models

    @property
    def size_bytes(self) -> int:
        """Of a folder, it leaves out what no client reads, such as a framework's weights."""
        if not self.layout:
            return self.models[0].size_bytes
        return sum(file.stat().st_size for file in self._taken if file.exists())

    @property
    def _taken(self) -> set[Path]:
        assert self.layout is not None
        place = self.layout.graphs[-1].parent
        towers = (place / f"{name}{end}" for name in TOWERS for end in ("", "_data"))
        manifest = self.layout.root / MANIFEST
        return {*map(Path, self.files), *self.client_files.values(), *towers, manifest}

    def require_inputs_of(self, other: "Graphs") -> None:
        """Drop the stored default of each input that the other model must be fed."""
        names = {name_of(x) for graph in other.models for x in fed_inputs(graph.model)}
        for place, graph in enumerate(self.models):
            if lost := {k: x for k, x in defaults_of(graph.model).items() if k in names}:
                self.models[place] = replace(graph, model=without_defaults(graph.model, lost))

    def left_behind(self) -> list[str]:
        """Return what the folder holds, and no client reads."""
        return [*left_behind(self.layout.root, self._taken)] if self.layout else []

    def place_of(self, model: LoadedModel) -> str:
        """Return where a graph of a folder goes in a result."""
        assert self.layout is not None
        return Path(model.files[0]).relative_to(self.layout.root).as_posix()

    def name_of(self, model: LoadedModel) -> str:
        return Path(model.label).stem

    def prefix_of(self, model: LoadedModel) -> str:
        """Return what tells the layers of one graph from those of the others."""
        return f"{self.name_of(model)}:" if len(self.models) > 1 else ""

    def file_for(self, model: LoadedModel, given: Name) -> Location:
        """Return a graph's own plan or report. The last one's has the name that was given."""
        if model is self.models[-1]:
            return located(given)
        name = PurePath(located(given).name)
        return beside(located(given), f"{name.stem}.{self.name_of(model)}{name.suffix}")

    def chains(self, config: DataConfig) -> list[Chain]:
        """Return those that the data is run through. With none, it is fed to the one graph."""
        last, layout = self.models[-1], self.layout
        is_prompts = config.data is not None and holds_prompts(config.data)
        if layout is None:
            file = next(iter(last.files), None)
            is_whole = has_cache(last.model) and not needs_encoder(last.model)
            if not (is_prompts and is_whole and isinstance(file, Path)):
                return []
            return [Chain(file.parent, self.models, False, config.tokenizer)]
        if len(self.models) == 1 and not needs_encoder(last.model):
            is_arrays = config.data is not None and not (is_prompts or is_folder(config.data))
            if is_arrays or not has_cache(last.model):
                return []
        if config.shape:
            raise OnnxqError(f"{self.label} generates, so its sizes must vary. Leave out --shape.")
        chains = [
            Chain(layout.root, self._models_at(paths), bool(layout.encoder), config.tokenizer)
            for paths in layout.chains
        ]
        if not chains[0].settings.has_config:
            raise missing(layout.root / CONFIG_FILE, "the model's settings")
        return chains

    def _models_at(self, paths: tuple[Path, ...]) -> list[LoadedModel]:
        by_path = {model.files[0]: model for model in self.models}
        return [by_path[path] for path in paths]


def prefixed(record: T, prefix: str) -> T:
    """Return a name, or a record with its names, as it goes in a folder of several graphs."""
    if isinstance(record, str):
        return cast(T, prefix + record)
    names = {key: prefix + x for key in _NAME_FIELDS if (x := getattr(record, key, None))}
    return cast(T, replace(cast(Any, record), **names))


def joined(parts: Mapping[str, object], key: str) -> list[Any]:
    """Join the list `key` of each graph's result, which `parts` has by the graph's prefix."""
    return [prefixed(x, prefix) for prefix, part in parts.items() for x in getattr(part, key)]
