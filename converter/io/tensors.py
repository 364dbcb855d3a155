"""Checks that a model's tensors hold what they claim, inside the file or beside it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import external_data_helper, helper, numpy_helper

from onnxq.io.structure import nodes_and_graphs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.protos import INLINE_BYTES

MAX_DENSIFIED_BYTES = 2**30

_EXTERNAL_KEYS = {"location", "offset", "length", "checksum", "basepath"}


def check_tensors(
    proto: onnx.ModelProto, label: str, folder: Path | None
) -> tuple[list[Path], int]:
    """Return the external data files and the size of all tensors, or refuse the model."""
    files: dict[Path, None] = {}
    total = 0
    for tensor, is_weight in _tensors(proto):
        where = f"{label}: tensor {tensor.name!r}"
        if tensor.data_type not in helper.get_all_tensor_dtypes() or min(tensor.dims or [0]) < 0:
            raise OnnxqError(f"{where} has no valid type or shape. Export the model again.")
        if tensor.data_type == onnx.TensorProto.STRING:
            continue
        bits = ir.DataType(tensor.data_type).bitwidth
        claimed = (math.prod(tensor.dims) * bits + 7) // 8
        total += claimed
        if not external_data_helper.uses_external_data(tensor):
            _check_inline(tensor, claimed, where)
            continue
        try:
            file, offset = _locate(tensor, claimed, where, folder)
            with file.open("rb") as data:
                if not is_weight or claimed <= INLINE_BYTES:
                    data.seek(offset)
                    tensor.raw_data = data.read(claimed)
                    tensor.ClearField("data_location")
                    tensor.ClearField("external_data")
        except (OSError, RuntimeError) as error:  # pathlib raises the second for a loop of links.
            raise OnnxqError(
                f"{where} is in external data that cannot be read: {error}. "
                "Put a readable copy beside the model."
            ) from error
        files[file] = None
    return list(files), total


def external_files(proto: onnx.ModelProto, folder: Path) -> list[str]:
    """Return the data files that a model names within `folder`. `check_tensors` refuses others."""
    locations = {
        entry.value
        for tensor, _ in _tensors(proto)
        for entry in tensor.external_data
        if entry.key == "location" and external_data_helper.uses_external_data(tensor)
    }
    return sorted(n for n in locations if n and isinstance(n, str) and _is_within(folder, n))


def follow_links(proto: onnx.ModelProto, folder: Path, real_folder: Path) -> list[Path]:
    """If every data file in `folder` is a link into `real_folder`, point there and return them."""
    entries = [e for tensor, _ in _tensors(proto) for e in tensor.external_data]
    entries = [entry for entry in entries if entry.key == "location"]
    links = {name: folder / name for name in {entry.value for entry in entries} if _is_name(name)}
    targets = {name: Path(os.path.realpath(x)) for name, x in links.items() if os.path.islink(x)}  # noqa: PTH114
    if not all(e.value in targets and targets[e.value].parent == real_folder for e in entries):
        return []
    for entry in entries:
        entry.value = targets[entry.value].name
    return sorted(links.values())


def _is_name(location: str | bytes) -> bool:
    return isinstance(location, str) and "\0" not in location and Path(location).name == location


def densify_sparse(proto: onnx.ModelProto, label: str) -> None:
    """Store sparse initializers and constants as ordinary ones, which onnx-ir can hold."""
    nodes, graphs = nodes_and_graphs(proto)
    attributes = [a for node in nodes for a in node.attribute if a.name == "sparse_value"]
    sparse = [a.sparse_tensor for a in attributes]
    sparse += [tensor for graph in graphs for tensor in graph.sparse_initializer]
    if 4 * sum(math.prod(tensor.dims) for tensor in sparse) > MAX_DENSIFIED_BYTES:
        raise OnnxqError(
            f"{label} has sparse tensors that would take over the limit of 1 GiB once dense. "
            "Save them as ordinary initializers with external data."
        )
    for graph in graphs:
        graph.initializer.extend([_dense(tensor, label) for tensor in graph.sparse_initializer])
        graph.ClearField("sparse_initializer")
    for attribute in attributes:
        attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor, label)))


def _dense(sparse: onnx.SparseTensorProto, label: str) -> onnx.TensorProto:
    try:
        values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise OnnxqError(
            f"{label}: sparse tensor {sparse.values.name!r} is damaged: {error}"
        ) from error
    return numpy_helper.from_array(dense, sparse.values.name)


def _tensors(proto: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, bool]]:
    nodes, graphs = nodes_and_graphs(proto)
    yield from ((tensor, True) for graph in graphs for tensor in graph.initializer)
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t, False
        yield from ((tensor, False) for tensor in attribute.tensors)


def _check_inline(tensor: onnx.TensorProto, claimed: int, where: str) -> None:
    if tensor.HasField("raw_data"):
        is_whole = len(tensor.raw_data) == claimed
    else:
        held = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        count = math.prod(tensor.dims)
        # Complex numbers take two entries each, and 4-bit ones share an entry.
        is_complex = helper.tensor_dtype_to_np_dtype(tensor.data_type).kind == "c"
        is_whole = held in ({2 * count} if is_complex else {count, min(count, claimed)})
    if not is_whole:
        raise OnnxqError(
            f"{where} claims the shape {list(tensor.dims)} but holds another amount of data. "
            "The file is damaged: copy or export it again."
        )


def _is_within(folder: Path, location: str) -> bool:
    return "\0" not in location and (folder / location).resolve().is_relative_to(folder.resolve())


def _locate(
    tensor: onnx.TensorProto, claimed: int, where: str, folder: Path | None
) -> tuple[Path, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    # Protobuf gives bytes for text that is not UTF-8.
    if entries.keys() - _EXTERNAL_KEYS or any(isinstance(v, bytes) for v in entries.values()):
        raise OnnxqError(
            f"{where} has a damaged reference to external data. Copy or export the model again."
        )
    location = entries.get("location", "")
    if folder is None:
        raise OnnxqError(
            f"{where} is in the external file {location!r}, which a ModelProto cannot find. "
            "Pass the model's path instead."
        )
    file = folder / location
    if not _is_within(folder, location):
        raise OnnxqError(
            f"{where} points to external data at {location!r}, outside the model's folder. "
            "Put a real copy of the data, not a link, beside the model."
        )
    if not file.is_file():
        raise OnnxqError(
            f"{where} needs the external data file {file}, which is missing. "
            "Put it beside the model."
        )
    offset, length = entries.get("offset", "0"), entries.get("length", str(claimed))
    stat = file.stat()
    if not offset.isdecimal() or length != str(claimed) or int(offset) + claimed > stat.st_size:
        raise OnnxqError(
            f"{where} needs {claimed:,} bytes at offset {offset} of {file}, which has "
            f"{stat.st_size:,}. The external data is truncated, another model's or a Git LFS "
            "pointer: copy it again, or run `git lfs pull`."
        )
    if stat.st_nlink > 1:
        raise OnnxqError(
            f"{where} is in {file}, a hard link, which ONNX's readers refuse. "
            "Put a real copy of the data beside the model."
        )
    return file, int(offset)
