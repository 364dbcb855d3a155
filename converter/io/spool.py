"""Items that can be read many times without being held in memory."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Generic, TypeVar

from onnxq.io.atomic import explained

T = TypeVar("T")


class Spool(Generic[T]):
    """A list in a nameless temporary file, which only this process ever wrote."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._folder = Path(tempfile.gettempdir())
        with explained(self._folder):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._offsets, self._lock = [0], threading.Lock()
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        with self._lock, explained(self._folder):
            self._file.seek(self._offsets[-1])
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            self._offsets.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        with self._lock:
            self._file.seek(self._offsets[index])
            item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))

    def spread(self, count: int) -> "Spool[T]":
        """Return at most `count` items, evenly spaced, since data often comes sorted by class."""
        if count >= len(self):
            return self
        return Spool(self[index * len(self) // count] for index in range(count))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing writes what a full disk has already refused.
        file.close()
