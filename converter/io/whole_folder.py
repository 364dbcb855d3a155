"""Output folders that appear whole or not at all, and never over an input or a user's own files."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from onnxq.io.atomic import explained, keep_mode, keep_private
from onnxq.io.identity import is_within, placed, resolved
from onnxq.io.ledger import current_ledger
from onnxq.io.manifest import MANIFEST, Command, files_in, losses, write_manifest
from onnxq.io.remote.urls import Name, Url, located, shown
from onnxq.io.scratch import locked, scratch_in
from onnxq.passes.core.errors import OnnxqError

# The entries of a scratch folder.
_NEW, _EARLIER = "new", "earlier"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class OutputFolder:
    name: Name
    command: Command
    force: bool = False
    source: Path | None = None
    """The folder that files are copied from."""

    @property
    def path(self) -> Path:
        """A link is replaced, as for a file, and what it leads to stays."""
        if isinstance(place := located(self.name), Url):
            raise OnnxqError(
                f"The output {shown(place)} is a URL, where a folder cannot be replaced in one "
                "step. Write a local folder, and upload that."
            )
        return placed(place) if place.is_symlink() else Path(resolved(place))

    @property
    def size_bytes(self) -> int:
        return sum((self.path / name).stat().st_size for name in files_in(self.path))

    def expect(self, other_outputs: Iterable[Name] = ()) -> None:
        """Check it before any work, and against whatever is read later."""
        for output in map(resolved, other_outputs):
            if isinstance(output, Path) and is_within(output, Path(resolved(self.path))):
                raise OnnxqError(
                    f"The output {shown(self.name)} is replaced whole, which would lose {output}. "
                    "Write that outside it."
                )
        self.check()
        current_ledger().expect(self.name)
        current_ledger().output_folders.append(self.name)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield an empty folder to fill, which then takes this one's place in one step."""
        self.check()
        with explained(path := self.path):
            _clear_abandoned(path.parent)
            with scratch_in(path.parent) as scratch:
                try:
                    scratch.mkdir(mode=0o700)  # The files get their own modes only at the end.
                    (new := scratch / _NEW).mkdir()
                    yield new
                    write_manifest(new, self.command)
                    _flush(new)
                    self._set_modes(new)
                    # The user may have put something there meanwhile.
                    self._refuse_losses(self.source or new)
                    _put_in_place(scratch, path)
                finally:
                    _clear(scratch)

    def check(self) -> None:
        with explained(path := self.path):
            if path.exists() and not path.is_dir():
                raise OnnxqError(
                    f"The output {shown(self.name)} is a file. Name a folder for this model."
                )
            if is_within(Path.cwd(), path):
                raise OnnxqError(
                    f"The output {shown(self.name)} is replaced whole, so it cannot be or hold the "
                    "current folder. Name a new folder."
                )
            current_ledger().refuse_inside_inputs(self.name)
            current_ledger().refuse(self.name)
            self._refuse_losses(self.source)
            with scratch_in(next(filter(Path.exists, path.parents))) as probe:
                probe.touch()

    def _refuse_losses(self, twin: Path | None) -> None:
        if self.force or (path := self.path).is_symlink() or not path.exists():
            return
        if loss := next(losses(path, self.command, twin), None):
            raise OnnxqError(
                f"The output {shown(self.name)} is replaced whole, which would lose {loss}. Name "
                "another folder, or pass --force to delete all that is in this one."
            )

    def _set_modes(self, new: Path) -> None:
        """Each entry keeps the mode of the one that it replaces, so private stays private."""
        keep_private(new / MANIFEST, new.rglob("*.onnx"))
        for entry in (new, *new.rglob("*")):
            name = entry.relative_to(new)
            if self.source:
                keep_private(entry, [self.source / name])
            keep_mode(entry, self.path / name)


def _flush(folder: Path) -> None:
    for name in files_in(folder):
        with (folder / name).open("rb+") as file:
            os.fsync(file.fileno())


def _put_in_place(scratch: Path, path: Path) -> None:
    new = scratch / _NEW
    if os.path.lexists(path):
        if _exchange(new, path):
            return
        (scratch / _EARLIER).mkdir()
        path.rename(scratch / _EARLIER / path.name)
    new.rename(path)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, if the system and the disk can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = _AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other)
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def _clear(scratch: Path) -> None:
    """Remove a scratch folder. An output that it took away and did not replace goes back."""
    if (scratch / _NEW).exists():
        for earlier in (scratch / _EARLIER).glob("*"):
            if not (place := scratch.with_name(earlier.name)).exists():
                earlier.rename(place)
    shutil.rmtree(scratch, ignore_errors=True)


def _clear_abandoned(parent: Path) -> None:
    """Clear the scratch folders of processes that were killed."""
    for scratch in filter(Path.is_dir, parent.glob(".onnxq-*.part")):
        key = scratch.stem.removeprefix(".onnxq-")
        with suppress(OSError), locked(parent, key, waits=False):
            _clear(scratch)
