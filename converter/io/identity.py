"""Telling whether two names mean one file, however each is spelled."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onnxq.io.remote.urls import Location, Name, located


class FileSet:
    """The files that some names meant when they were added, even after a `chdir` or a move."""

    def __init__(self, names: Iterable[Name] = ()) -> None:
        self._marks: set[object] = set()
        self.update(names)

    def update(self, names: Iterable[Name]) -> None:
        self._marks.update(*map(_marks_of, names))

    def __contains__(self, name: Name) -> bool:
        return not self._marks.isdisjoint(_marks_of(name))


def resolved(name: Name) -> Location:
    """Unlike the system, this also sees through `new/..` before the folder `new` is made."""
    place = located(name)
    # Path.resolve raises for a loop of links.
    return Path(os.path.realpath(place)) if isinstance(place, Path) else place.joined(".")


def placed(file: Path) -> Path:
    """Return one spelling for each entry of a folder, without following it if it is a link."""
    return Path(os.path.realpath(file.parent), file.name)


def is_within(path: Path, folder: Path) -> bool:
    """Compare by identity, since a disk may ignore case or be mounted twice."""
    if not folder.exists():
        return path.is_relative_to(folder)
    return any(os.path.exists(x) and x.samefile(folder) for x in (path, *path.parents))  # noqa: PTH110


def _marks_of(name: Name) -> set[object]:
    if isinstance(place := resolved(name), Path):
        with suppress(OSError):
            facts = place.stat()
            # A new file may get the inode of one that was removed.
            return {place, (facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns)}
    return {place}
