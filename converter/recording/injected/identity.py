"""Knowing a model by its content, in the same way in the program and in onnxq."""

from __future__ import annotations

import hashlib
import mmap
import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

IN_MEMORY = "a model in memory"
"""The name of one that has no file."""

# Of more than this, evenly spaced blocks are read. Recordings hold the result, so neither changes.
_MOST_BYTES, _BLOCK_BYTES = 2**27, 2**12
_DIGITS = 32
# As protobuf writes the start of a tensor's external file name. Its length follows.
_LOCATION = b"\n\x08location\x12"


class Identity(NamedTuple):
    graph: str
    weights: str = ""
    """Of the external data. Empty if there is none, or if its folder is not known."""


def identity_of(model: bytes | str | os.PathLike[str]) -> Identity:
    if isinstance(model, bytes):
        return Identity(_digest(model, _MOST_BYTES))
    graph, names = _scan(Path(model), _MOST_BYTES)
    files = [file for file in map(Path(model).parent.joinpath, names) if file.is_file()]
    parts = "".join(_scan(file, _MOST_BYTES // len(files), is_graph=False)[0] for file in files)
    return Identity(graph, parts and _digest(parts.encode(), _MOST_BYTES))


def _scan(file: Path, most: int, is_graph: bool = True) -> tuple[str, list[str]]:
    """A program may open the same model for each request."""
    facts = file.stat()
    status = facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino
    return _remembered(file.absolute(), status, most, is_graph) if facts.st_size else ("", [])


@lru_cache(1024)
def _remembered(file: Path, status: object, most: int, is_graph: bool) -> tuple[str, list[str]]:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as held:
        return _digest(held, most), _external_names(held) if is_graph else []


def _digest(content: bytes | mmap.mmap, most: int) -> str:
    digest = hashlib.sha256(b"%d " % len(content))
    if len(content) <= most:
        digest.update(content)
    else:
        for start in range(0, len(content), len(content) * _BLOCK_BYTES // most):
            digest.update(content[start : start + _BLOCK_BYTES])
    return digest.hexdigest()[:_DIGITS]


def _external_names(graph: mmap.mmap) -> list[str]:
    """There is no protobuf to parse it with. A false find is harmless, as it names no file."""
    names, end = set(), 0
    while (found := graph.find(_LOCATION, end, _MOST_BYTES)) >= 0:
        start = found + len(_LOCATION) + 1
        end = start + sum(graph[start - 1 : start])
        names.add(graph[start:end].decode(errors="replace"))
    return sorted(names)
