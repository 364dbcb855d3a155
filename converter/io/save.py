"""Writing a model, with its weights inside it or in one file beside it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxq.io.atomic import explained, keep_private, publish, write_whole
from onnxq.io.data_files import SavedData, data_name, turn_at
from onnxq.io.fingerprints import Unchanged, file_digest
from onnxq.io.identity import placed
from onnxq.io.remote.transfers import Copies, upload
from onnxq.io.remote.urls import Location, Name, Url, located
from onnxq.io.scratch import scratch_in
from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import read
from onnxq.passes.core.map_types import to_proto
from onnxq.passes.core.protos import skeleton, stored_bytes, weights_of, with_external_weights

# A protobuf holds 2 GiB; the rest is left for the graph.
_MAX_INLINE_BYTES = 2**31 - 2**26
# ONNX asks for offsets on a page, so that a runtime can map a tensor straight from the file.
ALIGNMENT = 4096
# Each weight in a data file names that file, its offset and its length.
_MOST_ENTRY_BYTES = 320


def save_model(
    model: ir.Model,
    name: Name,
    *,
    external: bool = False,
    source: Unchanged | None = None,
    originals: Sequence[Location] = (),
) -> int:
    """Write `model` whole, or leave an earlier model at `name` and its data as they were.

    The earlier data is then removed, unless it is an input or another model's. `source`
    guards the files that the weights are read from. New files are as private as `originals`.
    Returns the model file's size.
    """
    source = source or Unchanged()
    if isinstance(path := located(name), Url):
        return _upload(model, path, external, source)
    with explained(path), scratch_in((place := placed(path)).parent) as scratch:
        with source:
            is_split = needs_data_file(model, external)
            proto = write_weights(model, scratch) if is_split else whole_proto(model)
        data = _name_data(proto, scratch, place) if is_split else None
        keep_private(scratch, originals)
        content = proto.SerializeToString(deterministic=True)
        with turn_at(place):
            earlier = SavedData(place)
            with _data_first(scratch, data, place):
                write_whole(path, content, originals)
    earlier.retire(but=data)
    return len(content)


def write_model(model: ir.Model, path: Path, data: Path | None) -> int:
    """Write into a folder that is not in place yet, and return the size of model and data."""
    proto = write_weights(model, data) if data else whole_proto(model)
    size = path.write_bytes(proto.SerializeToString(deterministic=True))
    return size + (data.stat().st_size if data else 0)


def saved_size(model: ir.Model, *, external: bool = False) -> int:
    """Return the bytes that `save_model` writes, to within a few for each weight."""
    gaps = [-tensor.nbytes % ALIGNMENT for _, tensor in weights_of(model)[:-1]]
    padding = sum(gaps) if needs_data_file(model, external) else 0
    return int(skeleton(model).ByteSize()) + stored_bytes(model) + padding


def most_saved_size(model: ir.Model, *, external: bool) -> int:
    """Return bytes that `save_model` does not exceed, whatever the file is called."""
    entries = len(weights_of(model)) * _MOST_ENTRY_BYTES if needs_data_file(model, external) else 0
    return saved_size(model, external=external) + entries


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
            file.write(bytes(-file.tell() % ALIGNMENT))
            offset = file.tell()
            if isinstance(tensor, ir.ExternalTensor):
                tensor.tofile(file)
            else:
                file.write(tensor.tobytes())
            return data.name, offset

        return with_external_weights(model, append)


def needs_data_file(model: ir.Model, external: bool) -> bool:
    return stored_bytes(model) > (0 if external else _MAX_INLINE_BYTES)


def _upload(model: ir.Model, url: Url, external: bool, source: Unchanged) -> int:
    earlier, uploaded = SavedData(url), None
    with explained(url), closing(Copies()) as copies:
        file = copies.folder / url.name
        size = save_model(model, file, external=external, source=source)
        # The model goes last. Its data stays after a failure, since the model may yet arrive.
        for data in SavedData(file).files:
            upload(Path(data), uploaded := url.joined(f"../{data.name}"))
        upload(file, url)
    earlier.retire(but=uploaded)
    return size


def _name_data(proto: onnx.ModelProto, scratch: Path, path: Path) -> Path:
    """Point `proto` to a name made from the data's content, and return it.

    Two files cannot be replaced in one step. This way the earlier model keeps its own data until
    the new model takes its place.
    """
    if path.name != path.name.encode(errors="replace").decode():
        raise OnnxqError(
            f"The name of {path} is not UTF-8, so the model could not point to its external data. "
            "Choose another output name."
        )
    data = path.with_name(data_name(path.name, file_digest(scratch)))
    weights = (tensor for graph in nodes_and_graphs(proto)[1] for tensor in graph.initializer)
    for entry in (entry for tensor in weights for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = data.name
    return data


@contextmanager
def _data_first(scratch: Path, data: Path | None, path: Path) -> Iterator[None]:
    """Put the data in place, and take it back if the model does not follow."""
    is_new = data and not data.exists()
    try:
        if data:
            publish(scratch, data, like=path)
        yield
    except BaseException:
        # An interrupt can come just after the new model took its place.
        if data and is_new and data not in SavedData(path).files:
            data.unlink(missing_ok=True)
        raise
