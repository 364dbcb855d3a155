"""Telling which form a data file or folder has, and passing it to that form's reader."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from onnxq.data.config import ReadingConfig
from onnxq.data.folders import list_folder
from onnxq.data.images import IMAGE_SUFFIXES, ImageFile, image_samples
from onnxq.data.inputs import InputSpec
from onnxq.data.numpy_files import read_npy, read_npz
from onnxq.data.pickles import read_pickle
from onnxq.data.samples import array_samples
from onnxq.data.stacks import Sample
from onnxq.data.tables import read_table
from onnxq.io.remote.listings import is_folder
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_ARRAY_SUFFIXES = (".pickle", ".pkl", ".pck", ".p", ".npy", ".npz")
_FORMS = "Data is a pickle, an .npz, an .npy, an image, a folder of images or a file,label CSV."


def file_samples(
    source: Location, inputs: Sequence[InputSpec], config: ReadingConfig
) -> Iterator[Sample]:
    """Yield the samples in a file or folder."""
    if isinstance(source, Path):
        yield from _local_samples(source, source, inputs, config)
    elif is_folder(source, "the data"):
        yield from image_samples(list_folder(source), inputs, config, shown(source))
    else:
        with closing(Copies()) as copies, copies.named_by_url():
            yield from _local_samples(copies.fetch(source, "the data"), source, inputs, config)


def images_listed_in(source: Location) -> list[Location]:
    """Return the images of a folder or a table, in the order that they are read."""
    if is_folder(source, "the data") if isinstance(source, Url) else source.is_dir():
        return [image.path for image in list_folder(source)]
    if not source.name.lower().endswith(_TABLE_SUFFIXES):
        return []
    with closing(Copies()) as copies:
        file = copies.fetch(source, "the data") if isinstance(source, Url) else source
        return [image.path for image in read_table(file, source)] if file.is_file() else []


def _local_samples(
    path: Path, origin: Location, inputs: Sequence[InputSpec], config: ReadingConfig
) -> Iterator[Sample]:
    where = shown(origin)
    try:
        if path.is_dir():
            samples = image_samples(list_folder(path), inputs, config, where)
        else:
            head, suffix = _head(path), path.suffix.lower()
            if suffix in IMAGE_SUFFIXES:
                samples = image_samples([ImageFile(path)], inputs, config, where)
            elif suffix in _TABLE_SUFFIXES:
                samples = image_samples(read_table(path, origin), inputs, config, where)
            else:
                samples = array_samples(_read_arrays(path, head), inputs, where)
    except OSError as error:
        raise OnnxqError(
            f"Cannot read the data {error.filename or path}: {error.strerror or error}."
        ) from error
    yield from samples


def _head(path: Path) -> bytes:
    if not path.exists():
        siblings = path.parent.glob("*") if path.parent.is_dir() else ()
        hint = did_you_mean(path.name, (sibling.name for sibling in siblings))
        raise OnnxqError(f"The data {path} does not exist.{hint}")
    if not path.is_file():
        raise OnnxqError(f"The data {path} is a pipe or a device. Save it as a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise OnnxqError(f"{path} is empty, so it has no samples. Copy or save it again.")
    if head.startswith(b"version https://git-lfs"):
        raise OnnxqError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    return head


def _read_arrays(path: Path, head: bytes) -> Any:
    if head.startswith(b"\x93NUMPY"):
        return read_npy(path)
    if head.startswith(b"PK"):
        return read_npz(path)
    if head.startswith(b"\x80") or path.suffix.lower() in _ARRAY_SUFFIXES:
        with path.open("rb") as file:
            return read_pickle(file, path.stat().st_size, str(path))
    raise OnnxqError(f"{path} is in no format that onnxq reads. {_FORMS}")
