"""What `onnxq.export` returns: one model, or the content of a folder."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import onnx
import onnx_ir as ir

from onnxq.exporting.check import Check
from onnxq.exporting.wrap import Pixels
from onnxq.io.atomic import check_output
from onnxq.io.ledger import Ledger, current_ledger, keeping_ledger
from onnxq.io.save import needs_data_file, save_model, write_model
from onnxq.io.whole_folder import OutputFolder
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.passes.core.map_types import to_proto
from onnxq.passes.core.record_key import TASK_KEY


@dataclass(frozen=True, repr=False)
class ExportResult:
    """An exported model that has passed its check."""

    check: Check
    pixels: Pixels | None
    """None for a model that takes no images."""
    _model: ir.Model
    force: bool = field(default=False, kw_only=True)
    _ledger: Ledger = field(default_factory=current_ledger, kw_only=True)

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model with its weights inside it."""
        return to_proto(self._model)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> int:
        """Write one file, or past 2 GB a data file too, and return the size of the model file."""
        with keeping_ledger(self._ledger):
            check_output(path)
            return save_model(self._model, path)

    def to_dict(self) -> dict[str, Any]:
        return {
            **_interface(self._model),
            "opset": self._model.opset_imports.get(""),
            "task": self._model.metadata_props.get(TASK_KEY),
            "pixels": self.pixels and asdict(self.pixels),
            "check": asdict(self.check),
        }


@dataclass(frozen=True, repr=False)
class FolderResult(ExportResult):
    """`model` is the graph that gives the answers, such as the logits."""

    graphs: Mapping[str, ir.Model]
    files: Mapping[str, bytes]
    """The tokenizer and the settings."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> int:
        """Write the folder whole or not at all, and return the size of everything in it."""
        output = OutputFolder(path, "export", force or self.force)
        with keeping_ledger(self._ledger), output.replacing() as folder:
            for name in (*self.graphs, *self.files):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name, graph in self.graphs.items():
                data = folder / f"{name}_data" if needs_data_file(graph, False) else None
                write_model(graph, folder / name, data)
            for name, content in self.files.items():
                (folder / name).write_bytes(content)
        return output.size_bytes

    def to_dict(self) -> dict[str, Any]:
        graphs = {name: _interface(graph) for name, graph in self.graphs.items()}
        return super().to_dict() | {"graphs": graphs, "files": sorted(self.files)}


def _interface(model: ir.Model) -> dict[str, Any]:
    return {
        "inputs": [_signature(value) for value in fed_inputs(model)],
        "outputs": [_signature(value) for value in model.graph.outputs],
    }


def _signature(value: ir.Value) -> dict[str, Any]:
    dims = [dim if isinstance(dim, int) else dim.value for dim in value.shape or ()]
    return {
        "name": name_of(value),
        "type": value.dtype and value.dtype.numpy().name,
        "shape": None if value.shape is None else dims,
    }
