"""Output files that appear whole or not at all, and never over an input."""

import mimetypes
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from onnxq.io.identity import FileSet, placed, resolved
from onnxq.io.remote.transfers import Copies, check_upload, local_name, upload
from onnxq.io.remote.urls import Location, Name, Url, located, shown
from onnxq.io.scratch import scratch_in
from onnxq.passes.core.errors import OnnxqError

# Like images, these are read without an option that names them, and onnxq writes none.
_ONLY_READ = {
    "*.py": "Python code",
    "*.toml": "a config",
    "tokenizer*.json": "a tokenizer",
    "vocab.txt": "a tokenizer",
}


def check_output(name: Name, inputs: FileSet | Iterable[Name] = ()) -> None:
    """Refuse, before any work is done, a path or URL that cannot or must not be written."""
    path = located(name)
    with explained(path):
        may_exist = isinstance(path, Url) or _is_file(path)
        refuse_input(path, inputs)
        if may_exist and (kind := _only_read_kind(path.name.lower())):
            raise OnnxqError(f"The output {shown(path)} would replace {kind}. Choose another path.")
        if isinstance(path, Url):
            check_upload(path)
            return
        with scratch_in(next(filter(Path.exists, placed(path).parents))) as probe:
            probe.touch()


def check_outputs(names: Sequence[Name], inputs: Sequence[Name]) -> None:
    """Check several outputs, of which no two may be one file."""
    for index, name in enumerate(names):
        check_output(name, inputs)
        if name in FileSet(names[:index]):
            raise OnnxqError(f"Two outputs are named {shown(name)}. Give each a path of its own.")


def refuse_input(output: Name, inputs: FileSet | Iterable[Name]) -> None:
    if output in (inputs if isinstance(inputs, FileSet) else FileSet(inputs)):
        raise OnnxqError(
            f"The output {shown(output)} is also an input, and inputs are never changed. "
            "Choose another output path."
        )


def _is_file(output: Path) -> bool:
    """Refuse whatever else may be there."""
    try:
        mode = Path(resolved(output)).stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise OnnxqError(f"The output {output} is a folder. Name a file in it.")
    if not stat.S_ISREG(mode):
        raise OnnxqError(f"The output {output} is not a regular file. Choose another path.")
    return True


def _only_read_kind(name: str) -> str | None:
    if (mimetypes.guess_type(name)[0] or "").startswith("image/"):
        return "an image"
    return next((kind for pattern, kind in _ONLY_READ.items() if fnmatch(name, pattern)), None)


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


def publish(scratch: Path, path: Path, like: Path | None = None) -> None:
    """Give a finished file its name, and the mode and group of `like` or of what it replaces."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    # There may be no such file, and not every disk or user can set these.
    with suppress(OSError):
        shutil.copymode(like or path, scratch)
        if sys.platform != "win32":
            os.chown(scratch, -1, (like or path).stat().st_gid)
    scratch.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces `path` in one step."""
    with explained(path), scratch_in((place := placed(path)).parent) as scratch:
        yield scratch
        publish(scratch, place)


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
