"""Telling whether a local file still has the content that it had."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG

from onnxq.io.remote.urls import Location
from onnxq.passes.core.errors import OnnxqError

# A second change within one tick of the disk's clock would leave the same time on the file.
_FINE_TICK_S, _COARSE_TICK_S = 0.02, 2.0
_REMEMBERED_FILES = 2**17


@dataclass(frozen=True)
class Fingerprint:
    digest: str | None
    """None for what is absent or cannot be read."""
    status: str | None = None
    """The size, times and inode of a local file. While they stay, so does the content."""


class Unchanged:
    """Around code that reads a source's external data again, refuses data that has changed."""

    def __init__(self, files: Iterable[Location] = ()) -> None:
        # A URL's data is read from a private copy.
        local = (file.absolute() for file in files if isinstance(file, Path))
        self._known = {file: file_fingerprint(file) for file in local}

    def __enter__(self) -> None:
        self.check()

    def __exit__(self, *_: object) -> None:
        self.check()

    def check(self) -> None:
        for file, known in self._known.items():
            if file_fingerprint(file, known).digest != known.digest:
                raise OnnxqError(
                    f"The original's external data {file} was changed, moved or removed since the "
                    "conversion began, so the model would not be the one that was verified. "
                    "Nothing was written. Convert again, and keep the original until it is saved."
                )


def file_fingerprint(file: Path, known: Fingerprint | None = None) -> Fingerprint:
    """Return `known` for a file that has not been touched since, and read any other."""
    try:
        facts = file.stat()
        status = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {facts.st_ino}"
        if known and known.status == status:
            return known
        tick = _FINE_TICK_S if facts.st_ctime_ns % 10**9 else _COARSE_TICK_S
        if 0 <= (age := time.time() - facts.st_ctime) < tick:
            time.sleep(tick - age)
        return Fingerprint(_remembered(file, status) if S_ISREG(facts.st_mode) else None, status)
    except OSError:
        return Fingerprint(None)


def file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@lru_cache(_REMEMBERED_FILES)
def _remembered(file: Path, status: str) -> str:
    return file_digest(file)
