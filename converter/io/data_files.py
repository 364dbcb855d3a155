"""The external data that onnxq saves beside a model: its name, and when it may be removed."""

import glob
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from onnxq.io.ledger import Ledger, current_ledger, keeping_ledger
from onnxq.io.remote.listings import sizes_in
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.transfers import remove
from onnxq.io.remote.urls import Location, Url
from onnxq.io.scratch import locked
from onnxq.passes.core.errors import OnnxqError

_DIGEST_LENGTH = 8
# Whoever has just read the earlier model needs a moment to open its data, or to finish a copy.
_GRACE_S = 0.5
_MOST_MODEL_BYTES = 2**31


def data_name(model_name: str, digest: str) -> str:
    return f"{model_name}.{digest[:_DIGEST_LENGTH]}.data"


def turn_at(model: Location) -> AbstractContextManager[object]:
    """Keep other saves from changing the model and its data meanwhile. Stores have no locks."""
    if isinstance(model, Url):
        return nullcontext()
    return locked(model.parent, hashlib.sha256(os.fsencode(model.name.lower())).hexdigest()[:16])


class SavedData:
    """The data that the model at `model` was saved with, as far as we have the right to see it."""

    def __init__(self, model: Location) -> None:
        self._model, content = model, b""
        self.files: list[Location] = []
        with suppress(OnnxqError, OSError):
            pattern = f"{glob.escape(model.name)}.{'[0-9a-f]' * _DIGEST_LENGTH}.data"
            candidates = _sizes_beside(model, pattern)
            content = _content_of(model) if candidates else b""
            self.files = [file for file in candidates if os.fsencode(file.name) in content]
        self._model_bytes = len(content)

    def retire(self, but: Location | None) -> None:
        """Once the model is replaced, remove the data that no model in the folder points to."""
        inputs = current_ledger().inputs
        if unused := [file for file in self.files if file != but and file not in inputs]:
            time.sleep(_GRACE_S)
            with suppress(OnnxqError, OSError), turn_at(self._model):
                for content in map(_content_of, self._possible_users()):
                    unused = [file for file in unused if os.fsencode(file.name) not in content]
                for file in unused:
                    remove(file) if isinstance(file, Url) else file.unlink()

    def _possible_users(self) -> Iterator[Location]:
        """Yield what may be a copy of the earlier model, or the same model saved again."""
        for file, size in _sizes_beside(self._model, "*").items():
            name = file.name.lower()
            is_model = ".onnx" in name and not name.endswith("data") and size < _MOST_MODEL_BYTES
            if is_model or size == self._model_bytes:
                yield file


def _sizes_beside(model: Location, pattern: str) -> dict[Location, int]:
    if isinstance(model, Url):
        listed = sizes_in(model.joined("../")).items()
        return {model.joined(f"../{n}"): size for n, size in listed if fnmatchcase(n, pattern)}
    sizes: dict[Location, int] = {}
    for file in filter(Path.is_file, model.parent.glob(pattern)):
        with suppress(FileNotFoundError):  # Another process's scratch file.
            sizes[file] = file.stat().st_size
    return sizes


def _content_of(model: Location) -> bytes:
    if isinstance(model, Url):
        with keeping_ledger(Ledger()):  # It is an earlier output, and no input.
            return read_bytes(model, "the model", _MOST_MODEL_BYTES)
    with suppress(FileNotFoundError):
        return model.read_bytes()
    return b""
