"""Telling what onnxq wrote, from a few bytes of it and without importing onnx."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from onnxq.io.remote.drivers import connected
from onnxq.io.remote.urls import Location, Url
from onnxq.passes.core.record_key import RECORD_KEY

# In protobuf's wire format: the tag of ModelProto.metadata_props, and how our entry starts.
_METADATA_TAG = 14 << 3 | 2
_ENTRY_START = bytes([1 << 3 | 2, len(RECORD_KEY)]) + RECORD_KEY.encode()
_MOST_FIELDS = 100_000
_REMOTE_BLOCK_BYTES = 2**16
# An export has the uint8 wrapper, our metadata, or the branch that keeps an encoder's cache.
_EXPORT_MARKS = (b"pixels/to_float", b"onnxq.", b"past_key_values.0.encoder.key/empty")
# How a model (its IR version, then any field up to the graph), a plan, a report and a table start.
_OUTPUT_START = re.compile(
    rb'\x08[\x01-\x1f][\x12\x1a"(2:]|\s*\{\s*"|(?i:<!doctype html)|(\xef..)?output,|\Z'
)


def may_be_output(file: Path) -> bool:
    """Tell whether a file is of a kind that onnxq writes, by its name or else by its content."""
    if file.suffix.lower() in (".onnx", ".json", ".html", ".csv"):
        return True
    with file.open("rb") as content:
        return _OUTPUT_START.match(content.read(16)) is not None


def is_converted(model: Location) -> bool:
    """A file that is no model, or a local one that cannot be read, counts as not converted."""
    if isinstance(model, Url):
        with (
            connected(model, "read the model") as (system, address),
            system.open(address, block_size=_REMOTE_BLOCK_BYTES) as file,
        ):
            return _ENTRY_START in _metadata_starts(file)
    with suppress(OSError), model.open("rb") as file:
        return _ENTRY_START in _metadata_starts(file)
    return False


def is_exported(model: Location) -> bool:
    return not is_converted(model) and any(holds(Path(model), mark) for mark in _EXPORT_MARKS)


def holds(file: Path, part: bytes) -> bool:
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(part) >= 0
    return False


def _metadata_starts(file: IO[bytes]) -> Iterator[bytes]:
    """Seek past the graph, which protobuf's own parser would read or download whole."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for _ in range(_MOST_FIELDS):
        tag, number = _varint(file), _varint(file)
        # Each field of a model is a number, or a length and that many bytes.
        end = file.tell() + (number if tag & 7 == 2 else 0)
        if not tag or end > size:
            return
        if tag == _METADATA_TAG:
            yield file.read(len(_ENTRY_START))
        file.seek(end)


def _varint(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number
