"""Fingerprints of the content of files, folders and URLs."""

import hashlib
import os
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from stat import S_ISDIR, S_ISREG

import onnxq.passes
from onnxq.batching.job import digest_of
from onnxq.io.remote.listings import version_of
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.urls import Location, Url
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


def fingerprint(place: Location, known: Fingerprint | None = None) -> Fingerprint:
    """Return `known` for a file that has not been touched since, and read any other."""
    try:
        if isinstance(place, Url):
            return Fingerprint(version_of(place) or _downloaded_digest(place))
        facts = place.stat()
        if S_ISDIR(facts.st_mode):
            return Fingerprint(_listing_digest(place))
        status = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {facts.st_ino}"
        if known and known.status == status:
            return known
        tick = _FINE_TICK_S if facts.st_ctime_ns % 10**9 else _COARSE_TICK_S
        if 0 <= (age := time.time() - facts.st_ctime) < tick:
            time.sleep(tick - age)
        return Fingerprint(_remembered(place, status) if S_ISREG(facts.st_mode) else None, status)
    except (OSError, OnnxqError):
        return Fingerprint(None)


@cache
def onnxq_version() -> str:
    """Return the version, with a digest of the code: installs from git share a version."""
    digest = hashlib.sha256()
    for package in (onnxq, onnxq.passes):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{metadata.version('onnxq')}+{digest.hexdigest()[:12]}"


@lru_cache(_REMEMBERED_FILES)
def _remembered(file: Path, status: str) -> str:
    return _file_digest(file)


def _file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _downloaded_digest(url: Url) -> str:
    with closing(Copies()) as copies:
        return _file_digest(copies.fetch(url, "the file"))


def _listing_digest(folder: Path) -> str:
    """Only names count here. The files that a step reads have fingerprints of their own."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        inside = os.path.relpath(parent, folder)
        names += [f"{inside}/{name}" for name in (*folders, *files) if not name.startswith(".")]
    return digest_of(sorted(names))
