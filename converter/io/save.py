"""Writing a model, with its weights inside it or in one file beside it."""

import glob
import hashlib
import os
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxq.io.atomic import explained, publish, scratch_in, write_whole
from onnxq.io.remote.listings import files_matching
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.transfers import Copies, remove, upload
from onnxq.io.remote.urls import Location, Name, Url, located
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import read
from onnxq.passes.core.map_types import to_proto
from onnxq.passes.core.protos import skeleton, stored_bytes, weights_of, with_external_weights

# A protobuf holds 2 GiB; the rest is left for the graph.
_MAX_INLINE_BYTES = 2**31 - 2**26
_DIGEST_LENGTH = 8
# Runtimes map a tensor straight from the file when its offset is aligned.
_ALIGNMENT = 64


def save_model(
    model: ir.Model, name: Name, *, external: bool = False, inputs: Iterable[Location] = ()
) -> int:
    """Write `model` whole, or leave an earlier model at `name` and its data as they were.

    The earlier data is then removed, unless it is among `inputs`. Returns the model file's size.
    """
    if isinstance(path := located(name), Url):
        return _upload(model, path, external, inputs)
    with explained(path):
        earlier = _data_of(path) - _files_read_by(model)
    if stored_bytes(model) > (0 if external else _MAX_INLINE_BYTES):
        earlier.discard(_placed(_save_split(model, path)))
    else:
        write_whole(path, whole_proto(model).SerializeToString(deterministic=True))
    for stale in earlier:
        with suppress(OSError):
            stale.unlink()
    return path.stat().st_size


def saved_size(model: ir.Model) -> int:
    """Return the bytes that `save_model` writes, to within a few for each weight."""
    return int(skeleton(model).ByteSize()) + stored_bytes(model)


def whole_proto(model: ir.Model) -> onnx.ModelProto:
    """Return `model` with every weight inside. `ir.to_proto` leaves external ones on the disk."""
    external = [(v, t) for v, t in weights_of(model) if isinstance(t, ir.ExternalTensor)]
    try:
        for value, tensor in external:
            value.const_value = ir.Tensor(read(tensor), tensor.dtype, name=tensor.name)
        return to_proto(model)
    finally:
        for value, tensor in external:
            value.const_value = tensor


def write_weights(model: ir.Model, data: Path) -> onnx.ModelProto:
    """Write the weights to `data`, and return the protobuf that points into that file."""
    with data.open("wb") as file:

        def append(tensor: ir.TensorProtocol) -> tuple[str, int]:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            if isinstance(tensor, ir.ExternalTensor):
                tensor.tofile(file)
            else:
                file.write(tensor.tobytes())
            return data.name, offset

        return with_external_weights(model, append)


def _upload(model: ir.Model, url: Url, external: bool, inputs: Iterable[Location]) -> int:
    earlier = _uploaded_data_of(url) - {one.joined(".") for one in inputs if isinstance(one, Url)}
    with explained(url), closing(Copies()) as copies:
        file = copies.folder / url.name
        size = save_model(model, file, external=external)
        # The model goes last. Its data stays after a failure, since the model may yet arrive.
        for data in _data_of(file):
            upload(data, beside := url.joined(f"../{data.name}"))
            earlier.discard(beside)
        upload(file, url)
    for stale in earlier:
        with suppress(OnnxqError):
            remove(stale)
    return size


def _uploaded_data_of(url: Url) -> set[Url]:
    # The right to write does not bring the right to list or to read.
    with suppress(OnnxqError):
        if candidates := files_matching(Url(_data_pattern(url.joined(".")))):
            content = read_bytes(url, "the earlier model", 2**31)
            return {data for data in candidates if data.name.encode() in content}
    return set()


def _data_pattern(model_name: str) -> str:
    return f"{glob.escape(model_name)}.{'[0-9a-f]' * _DIGEST_LENGTH}.data"


def _data_of(path: Path) -> set[Path]:
    """Return the data that was saved with the model at `path`. A renamed model keeps its own."""
    candidates = list(path.parent.glob(_data_pattern(path.name)))
    content = path.read_bytes() if candidates and path.is_file() else b""
    return {_placed(file) for file in candidates if os.fsencode(file.name) in content}


def _files_read_by(model: ir.Model) -> set[Path]:
    tensors = (tensor for _, tensor in weights_of(model))
    return {_placed(Path(t.path)) for t in tensors if isinstance(t, ir.ExternalTensor)}


def _placed(file: Path) -> Path:
    """Return one spelling for each entry of a folder, without following it if it is a link."""
    return file.parent.resolve() / file.name


def _save_split(model: ir.Model, path: Path) -> Path:
    if path.name != path.name.encode(errors="replace").decode():
        raise OnnxqError(
            f"The name of {path} is not UTF-8, so the model could not point to its external data. "
            "Choose another output name."
        )
    # Two files cannot be replaced in one step. The data is named after its content, so the
    # earlier model keeps its own data until the new model takes its place.
    with explained(path), scratch_in(path.parent) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        proto = write_weights(model, scratch)
        with scratch.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
        data = path.with_name(f"{path.name}.{digest}.data")
        weights = (tensor for graph in nodes_and_graphs(proto)[1] for tensor in graph.initializer)
        for entry in (entry for tensor in weights for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = data.name
        is_new = not data.exists()
        try:
            publish(scratch, data)
            write_whole(path, proto.SerializeToString(deterministic=True))
        except BaseException:
            # An interrupt can come just after the new model took its place.
            if is_new and _placed(data) not in _data_of(path):
                data.unlink(missing_ok=True)
            raise
    return data
