"""Getting at the file or folder that `--data` names, on the disk or in a store."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from onnxq.io.reads import note_read
from onnxq.io.remote.listings import is_folder
from onnxq.io.remote.transfers import local_copy
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean, refuse_lfs_pointer

on_disk = partial(local_copy, what="the data")


@contextmanager
def reading(source: Location) -> Iterator[None]:
    """Name the data in what the system refuses."""
    note_read(source)
    try:
        yield
    except OSError as error:
        raise OnnxqError(
            f"Cannot read the data {error.filename or shown(source)}: {error.strerror or error}."
        ) from error


def is_data_folder(source: Location) -> bool:
    return is_folder(source, "the data") if isinstance(source, Url) else source.is_dir()


def head_of(path: Path) -> bytes:
    """Return a file's first bytes, and refuse one that can hold no samples."""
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
    refuse_lfs_pointer(head, path, "the data")
    return head
