"""Output files that appear whole or not at all, and never over an input."""

import mimetypes
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from onnxq.io.remote.transfers import Copies, check_upload, local_name, upload
from onnxq.io.remote.urls import Location, Name, Url, located, shown
from onnxq.passes.core.errors import OnnxqError

scratch_tag: ContextVar[str] = ContextVar("scratch_tag", default="")
"""Starts the name of each unfinished file, for one who must remove them after a kill."""


def check_output(name: Name, inputs: Iterable[Name] = ()) -> None:
    """Refuse, before any work is done, a path or URL that cannot or must not be written."""
    path = located(name)
    with explained(path):
        if isinstance(path, Path) and path.is_dir():
            raise OnnxqError(f"The output {path} is a folder. Name a file in it.")
        if isinstance(path, Path) and path.exists() and not path.is_file():
            raise OnnxqError(f"The output {path} is not a regular file. Choose another path.")
        if any(_is_same_file(path, located(source)) for source in inputs):
            raise OnnxqError(
                f"The output {shown(path)} is also an input, and inputs are never changed. "
                "Choose another output path."
            )
        # A table or a folder of data may name it, and they are read after this check.
        is_image = (mimetypes.guess_type(path.name)[0] or "").startswith("image/")
        if is_image and (isinstance(path, Url) or path.exists()):
            raise OnnxqError(
                f"The output {shown(path)} would replace an image. Choose another path."
            )
        if isinstance(path, Url):
            check_upload(path)
            return
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        with scratch_in(folder) as probe:
            probe.touch()


def check_outputs(names: Sequence[Name], inputs: Sequence[Name]) -> None:
    """Check several outputs, of which no two may be one file."""
    for index, name in enumerate(names):
        check_output(name, inputs)
        if resolved(name) in map(resolved, names[:index]):
            raise OnnxqError(f"Two outputs are named {shown(name)}. Give each a path of its own.")


def _is_same_file(first: Location, second: Location) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return first.exists() and second.exists() and first.samefile(second)
    return resolved(first) == resolved(second)


def resolved(name: Name) -> Location:
    place = located(name)
    return place.resolve() if isinstance(place, Path) else place.joined(".")


@contextmanager
def explained(path: Location) -> Iterator[None]:
    """Turn a failure to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise OnnxqError(
            f"Cannot write {shown(path)}: {error.strerror or error}. Nothing was changed. "
            "Choose a writable folder with enough free space."
        ) from error


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `folder`, and remove whatever is left there."""
    scratch = folder / f".onnxq-{scratch_tag.get()}{secrets.token_hex(8)}.part"
    try:
        yield scratch
    finally:
        with suppress(OSError):
            scratch.unlink()


def publish(scratch: Path, path: Path) -> None:
    """Give a finished file its name, once its content is on the disk."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    scratch.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces `path` in one step."""
    with explained(path), scratch_in(path.parent) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        publish(scratch, path)


def write_whole(name: Name, content: bytes) -> None:
    """Replace a path or URL with `content` in one step."""
    if isinstance(path := located(name), Url):
        with explained(path), closing(Copies()) as staging:
            file = staging.folder / local_name(path)
            file.write_bytes(content)
            upload(file, path)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)
