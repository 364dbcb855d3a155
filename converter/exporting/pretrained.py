"""The model that a command is given: files, or a source that is downloaded or exported first."""

import logging
from pathlib import Path

import onnx

from onnxq.data.beside import GRAPHS_FOLDER
from onnxq.exporting.config import ExportConfig
from onnxq.exporting.export import export, export_folder
from onnxq.exporting.framework import explained_as
from onnxq.exporting.prefixes import HUB, split_prefix
from onnxq.exporting.repository import Repository
from onnxq.exporting.sources import checked_name
from onnxq.generation.client_files import client_names, with_named
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import (
    CONFIG_FILE,
    ENCODER_FILE,
    GENAI_FILE,
    MODEL_FILE,
    Layout,
    is_folder,
    preferred_graphs,
)
from onnxq.generation.towers import TOWERS
from onnxq.io.load import LoadedModel, ModelSource
from onnxq.io.remote.transfers import Copies
from onnxq.io.tensors import external_files
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)


def gives_folder(source: ModelSource) -> bool:
    prefix, _ = split_prefix(source)
    return prefix == HUB if prefix else is_folder(source)


def graphs_of(source: ModelSource, label: str | None = None) -> Graphs:
    """`label` is for a `ModelProto`."""
    prefix, name = split_prefix(source)
    if not prefix:
        return Graphs(source, label)
    if prefix != HUB:
        return Graphs(export(source).model, str(source))
    repository = Repository(checked_name(prefix, name))
    if names := preferred_graphs(repository):
        return _Published(repository, names)
    if CONFIG_FILE not in repository:
        raise _no_model(repository)
    logger.info("%s has no float ONNX, so it is exported.", source)
    return _Exported(str(source))


class _Exported(Graphs):
    """The float folder is temporary, and lasts as long as this object."""

    def __init__(self, source: str) -> None:
        self._copies = Copies()
        export_folder(source, ExportConfig.of()).save(folder := self._copies.folder / "export")
        super().__init__(folder)
        self.label = source


class _Published(Graphs):
    """The repository's own float graphs. Other variants and torch's weights are not downloaded."""

    def __init__(self, repository: Repository, names: list[str]) -> None:
        self._listing = repository.listing
        graphs = tuple(_with_weights(repository, name) for name in names)
        with_named(client_names(repository.listing), repository.find)
        encoder = graphs[0] if graphs[0].name == ENCODER_FILE else None
        root = graphs[0].parents[names[0].count("/")]
        super().__init__(Layout(root, (graphs,), encoder))
        self.label = f"{HUB}:{repository.name}"

    def place_of(self, model: LoadedModel) -> str:
        """transformers.js looks nowhere else. onnxruntime-genai's settings hold the old name."""
        if GENAI_FILE in self.client_files:
            return super().place_of(model)
        return f"{GRAPHS_FOLDER}/{model.files[0].name if len(self.models) > 1 else MODEL_FILE}"

    def left_behind(self) -> list[str]:
        """The Hub's cache holds only a part of the repository."""
        assert self.layout is not None
        taken = {Path(x).relative_to(self.layout.root).as_posix() for x in self.files}
        taken |= {*self.client_files, *(f"{GRAPHS_FOLDER}/{name}" for name in TOWERS)}
        others = [name for name in self._listing if name not in taken and name[0] != "."]
        return others if self._listing else super().left_behind()


def _with_weights(repository: Repository, name: str) -> Path:
    graph = repository.fetch(name)
    if not repository.folder:
        with explained_as(f"Cannot read {name} of hf:{repository.name}", "Name another model."):
            proto = onnx.load(graph, load_external_data=False)
        for data in external_files(proto, graph.parent):
            repository.find((Path(name).parent / data).as_posix())
    return graph


def _no_model(repository: Repository) -> OnnxqError:
    graphs = [name for name in repository.listing if name.endswith(".onnx")]
    fix = (
        f"Name one of its graphs as a URL, such as hf://{repository.name}/{graphs[0]}."
        if graphs
        else "Export it with its own library, and convert the .onnx file."
    )
    return OnnxqError(
        f"hf:{repository.name} has neither {GRAPHS_FOLDER}/{MODEL_FILE} nor the {CONFIG_FILE} of "
        f"a model of transformers. {fix}"
    )
