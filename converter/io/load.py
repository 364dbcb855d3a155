"""Reading a model, and refusing by name one that is broken."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from onnxq.io.reads import note_read
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.urls import Location, Url, located, shown
from onnxq.io.structure import check_claimed_sizes, check_nesting, sort_nodes
from onnxq.io.tensors import check_tensors, densify_sparse, external_files, follow_links
from onnxq.passes.core.errors import OnnxqError, refuse_lfs_pointer
from onnxq.passes.core.map_types import from_proto

ModelSource = str | os.PathLike[str] | onnx.ModelProto

_PROTOBUF_LIMIT = 2**31
_FILE_KEY = "onnxq.file"
_INVALID_MODEL = (
    ir.serde.SerdeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A private, sorted copy of a user's model."""

    model: ir.Model
    label: str
    """How messages name it."""
    files: tuple[Location, ...]
    """The model's file and then its external data; empty for a `ModelProto`."""
    size_bytes: int
    proto: onnx.ModelProto | None = None
    """The caller's own, if it has no file."""

    @property
    def has_external_data(self) -> bool:
        return len(self.files) > 1


def load_model(source: ModelSource) -> LoadedModel:
    """Read a path, URL or `ModelProto`. External weights stay on the disk until they are needed."""
    if isinstance(source, onnx.ModelProto):
        # onnx-ir renames tensors in place, and the caller's model must never change.
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
        return replace(_checked(proto, "the model", None), proto=source)
    if not isinstance(source, str | os.PathLike):
        raise OnnxqError(f"A model is a path or an onnx.ModelProto, not {type(source).__name__}.")
    place = located(source)
    loaded = _downloaded(place) if isinstance(place, Url) else _local(place)
    # A graph's `meta` follows its clones, and is never saved.
    loaded.model.graph.meta[_FILE_KEY] = place
    return loaded


def file_of(model: ir.Model) -> Location | None:
    """Return the file that this model, or the one that it is a copy of, was read from."""
    return model.graph.meta.get(_FILE_KEY)


def _local(path: Path) -> LoadedModel:
    """Hugging Face's cache links a graph and its weights to files that lie side by side."""
    note_read(path)
    proto, real = _parse(path), path.resolve()
    links = follow_links(proto, path.parent, real.parent) if path.is_symlink() else []
    loaded = _checked(proto, str(path), real if links else path)
    loaded = replace(loaded, files=(path, *links)) if links else loaded
    note_read(*loaded.files)
    return loaded


def _downloaded(url: Url) -> LoadedModel:
    copies = Copies()
    with copies.named_by_url():
        path = copies.fetch(url, "the model", limit=_PROTOBUF_LIMIT)
        proto = _parse(path)
        for name in external_files(proto, path.parent):
            copies.fetch(url.joined(f"../{name}"), "the model's external data", name)
        loaded = _checked(proto, shown(url), path)
    # Each weight on the disk refers to the copies, which therefore last as long as any is in use.
    for graph in loaded.model.graphs():
        ir.external_data.set_base_dir(graph, copies)
    return replace(loaded, files=tuple(map(copies.origin_of, loaded.files)))


def _checked(proto: onnx.ModelProto, label: str, path: Path | None) -> LoadedModel:
    if not proto.graph.output or not proto.opset_import:
        raise OnnxqError(
            f"{label} is not a complete ONNX model: it has no graph, outputs or opset. "
            "If the file was cut short, copy or export it again."
        )
    check_nesting(proto, label)
    data_files, tensor_bytes = check_tensors(proto, label, path and path.parent)
    densify_sparse(proto, label)
    try:
        model = from_proto(proto)
        if path:
            for graph in model.graphs():
                ir.external_data.set_base_dir(graph, path.parent.absolute())
        sort_nodes(model, label)
        check_claimed_sizes(model, label)
    except _INVALID_MODEL as error:
        raise OnnxqError(
            f"{label} is not a valid ONNX model: {str(_root_cause(error)).rstrip('. ')}. "
            "Copy or export it again."
        ) from error
    files = (path, *data_files) if path else ()
    return LoadedModel(model, label, files, sum(f.stat().st_size for f in files) or tensor_bytes)


def _parse(path: Path) -> onnx.ModelProto:
    try:
        if path.exists() and not path.is_file():
            raise OnnxqError(f"{path} is a folder or a device. Name an .onnx file.")
        if path.stat().st_size >= _PROTOBUF_LIMIT:
            raise OnnxqError(
                f"{path} is over 2 GB, which no ONNX file can be. "
                "If it holds a model's external data, name the .onnx file beside it."
            )
        content = path.read_bytes()
    except OSError as error:
        raise OnnxqError(f"Cannot read the model {path}: {error.strerror}.") from error
    if not content:
        raise OnnxqError(f"{path} is empty. Copy or export the model again.")
    refuse_lfs_pointer(content, path, "the model")
    if content[4:8] == b"ORTM":  # The identifier of ONNX Runtime's FlatBuffers schema.
        raise OnnxqError(
            f"{path} is in ONNX Runtime's ORT format (.ort), which cannot be turned back into "
            "ONNX. Convert the .onnx file that it was made from, and make the .ort from the result."
        )
    try:
        return onnx.load_model_from_string(content)
    except DecodeError as error:
        raise OnnxqError(
            f"{path} is not an ONNX model, or is truncated or nested too deeply to be read. "
            "Copy it again, or make one from a framework's file with `onnxq export`."
        ) from error


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error
