"""Fingerprints of the content of files, folders and URLs."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import onnxq.passes
from onnxq.batching.job import digest_of
from onnxq.io.fingerprints import Fingerprint, file_digest, file_fingerprint
from onnxq.io.remote.listings import version_of
from onnxq.io.remote.transfers import Copies
from onnxq.io.remote.urls import Location, Url
from onnxq.passes.core.errors import OnnxqError


def fingerprint(place: Location, known: Fingerprint | None = None) -> Fingerprint:
    """Return `known` for a file that has not been touched since, and read any other."""
    try:
        if isinstance(place, Url):
            return Fingerprint(version_of(place) or _downloaded_digest(place))
        if place.is_dir():
            return Fingerprint(_listing_digest(place))
        return file_fingerprint(place, known)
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


def _downloaded_digest(url: Url) -> str:
    with closing(Copies()) as copies:
        return file_digest(copies.fetch(url, "the file"))


def _listing_digest(folder: Path) -> str:
    """Only names count here. The files that a step reads have fingerprints of their own."""
    return digest_of(sorted(_names_under(folder, set(folder.resolve().parents))))


def _names_under(folder: Path, above: set[Path]) -> Iterator[str]:
    """Links are followed, as the data's reader does, but never round a loop."""
    if (real := folder.resolve()) in above:
        return
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            if entry.is_dir():
                inside = _names_under(folder / entry.name, above | {real})
                yield from (f"{entry.name}/{name}" for name in ("", *inside))
            elif entry.is_file():
                yield entry.name
