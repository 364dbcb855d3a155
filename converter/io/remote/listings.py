"""What a store holds, learnt without downloading it."""

import hashlib
import re
from typing import Any

from onnxq.io.remote.drivers import MissingError, connected
from onnxq.io.remote.urls import Url, shown
from onnxq.passes.core.errors import OnnxqError

Entry = dict[str, Any]

# What drivers call a file's checksum. Only OSS's listings have none, and give the upload's time.
_VERSION_KEYS = ("ETag", "Digest", "Content-MD5", "blob_id", "xet_hash", "LastModified")


def is_folder(url: Url, what: str) -> bool:
    if url.is_web:
        return shown(url).endswith("/")
    with connected(url, f"read {what}") as (system, address):
        return bool(system.info(address)["type"] == "directory")


def is_file(url: Url) -> bool:
    return (entry := _entry(url)) is not None and entry["type"] == "file"


def files_under(folder: Url) -> dict[str, Entry]:
    """Return the files at any depth, by their path from `folder`."""
    _require_listable(folder)
    with connected(folder, "list") as (system, address):
        start = len(system.info(address)["name"].strip("/")) + 1
        entries = system.find(address, detail=True)
    return {name.lstrip("/")[start:]: entries[name] for name in sorted(entries) if name[-1] != "/"}


def sizes_in(folder: Url) -> dict[str, int]:
    """Return the size of each file that lies in `folder` itself, by its name."""
    with connected(folder, "list") as (system, address):
        entries = system.ls(address, detail=True)
    return {x["name"].rpartition("/")[2]: x["size"] for x in entries if x["type"] == "file"}


def files_matching(pattern: Url) -> list[Url]:
    if pattern.is_web and "*" not in shown(pattern):
        return [pattern] if _entry(pattern) else []
    _require_listable(pattern)
    if re.search(r"[*?\[]", pattern.partition("://")[2].partition("/")[0]):
        raise OnnxqError(f"{shown(pattern)} has a pattern in its first part. Spell that part out.")
    try:
        with connected(pattern, "list") as (system, address):
            entries = system.glob(address, detail=True)
    except MissingError:
        return []
    files = (name for name, entry in entries.items() if entry["type"] == "file")
    return sorted(Url(f"{pattern.scheme}://{name.lstrip('/')}") for name in files)


def version_of(url: Url) -> str | None:
    """Return a text that changes with the content, or None if there is no file or no such text."""
    if (entry := _entry(url)) is None:
        return None
    if entry["type"] == "file":
        return _version(entry)
    versions = {name: _version(file) for name, file in files_under(url).items()}
    return hashlib.sha256(ascii(versions).encode()).hexdigest() if all(versions.values()) else None


def _entry(url: Url) -> Entry | None:
    try:
        with connected(url, "read") as (system, address):
            return dict(system.info(address))
    except MissingError:
        return None


def _version(entry: Entry) -> str | None:
    mark = next(filter(None, map(entry.get, _VERSION_KEYS)), None)
    return mark and f"{mark}:{entry['size']}"


def _require_listable(url: Url) -> None:
    if url.is_web:
        raise OnnxqError(
            f"Cannot list {shown(url)}: a web server has no folders or patterns. "
            "Name each file, or for images a file,label table."
        )
