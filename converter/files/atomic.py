"""Output files that appear whole or not at all, and never over an input."""

import mimetypes
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxq.passes.core.errors import OnnxqError


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    with explained(path):
        if path.is_dir():
            raise OnnxqError(f"The output {path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            raise OnnxqError(f"The output {path} is not a regular file. Choose another path.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise OnnxqError(
                f"The output {path} is also an input, and inputs are never changed. "
                "Choose another output path."
            )
        # A table or a folder of data may name it, and they are read after this check.
        if path.exists() and (mimetypes.guess_type(path)[0] or "").startswith("image/"):
            raise OnnxqError(f"The output {path} would replace an image. Choose another path.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        with scratch_in(folder) as probe:
            probe.touch()


def check_outputs(paths: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Check several outputs, of which no two may be one file."""
    for index, path in enumerate(paths):
        check_output(path, inputs)
        if path.resolve() in (other.resolve() for other in paths[:index]):
            raise OnnxqError(f"Two outputs are named {path}. Give each a path of its own.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise OnnxqError(
            f"Cannot write {path}: {error.strerror or error}. Nothing was changed. "
            "Choose a writable folder with enough free space."
        ) from error


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `folder`, and remove whatever is left there."""
    scratch = folder / f".onnxq-{secrets.token_hex(8)}.part"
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


def write_whole(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one step."""
    with explained(path), scratch_in(path.parent) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(content)
        publish(scratch, path)
