"""Fingerprints of the content of files, folders and URLs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from onnxq.batching.job import digest_of
from onnxq.io.fingerprints import Fingerprint, file_digest, file_fingerprint
from onnxq.io.reads import HUB_SCHEME
from onnxq.io.remote.drivers import MissingError
from onnxq.io.remote.listings import version_of
from onnxq.io.remote.transfers import local_copy
from onnxq.io.remote.urls import Location, Url
from onnxq.passes.core.errors import OnnxqError

_ABSENT = Fingerprint("absent")


def fingerprint(place: Location, known: Fingerprint | None = None) -> Fingerprint:
    """Return `known` for a file that has not been touched since, and read any other."""
    try:
        if isinstance(place, Url) and place.scheme == HUB_SCHEME:
            return Fingerprint(_commit_of(place))
        if isinstance(place, Url):
            return Fingerprint(version_of(place) or _downloaded_digest(place))
        if place.is_dir():
            return Fingerprint(_listing_digest(place))
        return file_fingerprint(place, known) if place.exists() else _ABSENT
    except MissingError:
        return _ABSENT
    except (OSError, OnnxqError):
        return Fingerprint(None)


def _commit_of(file: Url) -> str | None:
    """Return the commit that a load would take: the hub's newest, or offline the cached one."""
    repository, _, name = file.partition("://")[2].rpartition("/")
    with suppress(Exception):  # Those of the hub and of its HTTP client share no other base.
        return Path(import_module("huggingface_hub").hf_hub_download(repository, name)).parent.name
    return None


def _downloaded_digest(url: Url) -> str:
    with local_copy(url, "the file") as file:
        return file_digest(file)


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
