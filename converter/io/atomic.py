"""Output files that appear whole or not at all, and never over an input."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from onnxq.io.identity import FileSet, placed, resolved
from onnxq.io.ledger import current_ledger
from onnxq.io.marks import may_be_output
from onnxq.io.remote.listings import is_file
from onnxq.io.remote.transfers import Copies, check_upload, local_name, upload
from onnxq.io.remote.urls import Location, Name, Url, located, shown
from onnxq.io.scratch import scratch_in
from onnxq.passes.core.errors import OnnxqError


def check_output(name: Name, is_own: Callable[[Path], bool] = may_be_output) -> None:
    """Refuse an output that cannot be written, is an input, or is a file of another kind."""
    path = located(name)
    with explained(path):
        if isinstance(path, Url):
            current_ledger().refuse(path)
            check_upload(path)
            return
        exists = _is_file(path)
        current_ledger().refuse(path)
        if exists and not is_own(Path(resolved(path))):
            raise OnnxqError(
                f"The output {path} would replace a file that onnxq did not write. Choose another "
                "path, or remove the file."
            )
        with scratch_in(next(filter(Path.exists, placed(path).parents))) as probe:
            probe.touch()


def expect_outputs(names: Sequence[Name], is_own: Callable[[Path], bool] = may_be_output) -> None:
    """Check outputs before any work, and against whatever is read later. No two may be one file."""
    for index, name in enumerate(names):
        check_output(name, is_own)
        current_ledger().expect(name)
        if name in FileSet(names[:index]):
            raise OnnxqError(f"Two outputs are named {shown(name)}. Give each a path of its own.")


def check_unnamed(output: Location, is_own: Callable[[Location], bool], fix: str) -> None:
    """An output whose name the user did not choose replaces only an earlier result."""
    try:
        is_taken = is_file(output) if isinstance(output, Url) else os.path.isfile(output)  # noqa: PTH113
        is_foreign = is_taken and not is_own(output)
    except OnnxqError:  # The right to write to a store does not bring the right to read it.
        return
    if is_foreign:
        raise OnnxqError(f"{shown(output)} exists, and is no earlier result of this command. {fix}")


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
    keep_mode(scratch, like or path)
    scratch.replace(path)


def keep_private(new: Path, originals: Iterable[Location]) -> None:
    """Give group and others no right that they lack on any original."""
    for original in (x for x in originals if isinstance(x, Path)):
        with suppress(OSError):  # There may be no such file, and not every disk has modes.
            new.chmod(stat.S_IMODE(new.stat().st_mode) & (original.stat().st_mode | stat.S_IRWXU))


def keep_mode(new: Path, earlier: Path) -> None:
    # There may be no such file, and not every disk or user can set these.
    with suppress(OSError):
        if new.is_dir() == earlier.is_dir():
            shutil.copymode(earlier, new)
            if sys.platform != "win32":
                os.chown(new, -1, earlier.stat().st_gid)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces `path` in one step."""
    with explained(path), scratch_in((place := placed(path)).parent) as scratch:
        yield scratch
        publish(scratch, place)


def write_whole(name: Name, content: bytes, originals: Iterable[Location] = ()) -> None:
    """Replace a path or URL with `content` in one step. A new file is as private as `originals`."""
    if isinstance(path := located(name), Url):
        with explained(path), closing(Copies()) as staging:
            file = staging.folder / local_name(path)
            file.write_bytes(content)
            upload(file, path)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)
        keep_private(scratch, originals)
