"""What one conversion learns by running a model, and others reuse.

It is reused only where another run would give the same bits: for the same graph, weights, samples
and visible tensors. Even one more visible tensor changes what the runtime fuses.
"""

import hashlib
import pickle
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from filelock import FileLock

from onnxq.io.scratch import scratch_in
from onnxq.passes.core.graph import Array, read
from onnxq.passes.core.protos import with_external_weights

State = Mapping[str, Array]

folder: ContextVar[Path | None] = ContextVar("folder", default=None)
"""Where shared results lie. Nothing is shared unless it is set."""


class ResultCache:
    """The results of one kind of run, by name. A full disk or a damaged file only costs time."""

    def __init__(self, stem: Path) -> None:
        self._stem = stem

    def take(self, names: Collection[str]) -> dict[str, State]:
        """Return those of `names` that some job has left."""
        wanted, found = {_tag(name): name for name in names}, dict[str, State]()
        for file in self._stem.parent.glob(f"{self._stem.name}.*.npz"):
            with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile):
                found |= _read(file, wanted)
        return found

    def put(self, states: Mapping[str, State]) -> None:
        arrays: dict[str, Any] = {
            f"{_tag(name)}.{part}": array
            for name, state in states.items()
            for part, array in state.items()
        }
        with suppress(OSError), scratch_in(self._stem.parent) as scratch:
            with scratch.open("wb") as opened:
                np.savez(opened, **arrays)
            scratch.replace(f"{self._stem}.{uuid.uuid4().hex}.npz")


@contextmanager
def cache_for(
    model: ir.Model, samples: Iterable[object], settings: object, *, is_fused: bool = True
) -> Iterator[ResultCache | None]:
    """Yield it to one job at a time, so that the others wait for a run and do not repeat it."""
    if (shared := folder.get()) is None:
        yield None
        return
    stem = shared / _key(model, samples, settings, is_fused)
    with ExitStack() as turn:
        with suppress(OSError):
            turn.enter_context(FileLock(stem.with_suffix(".lock")))
        yield ResultCache(stem)


def _key(model: ir.Model, samples: Iterable[object], settings: object, is_fused: bool) -> str:
    digest = hashlib.sha256(repr(settings).encode())

    def absorb(tensor: ir.TensorProtocol) -> tuple[str, int]:
        digest.update(read(tensor).tobytes())
        return "", 0

    proto = with_external_weights(model, absorb)
    if not is_fused:
        # A precision may raise the opset, under which the same nodes can only fuse otherwise.
        for field in ("opset_import", "ir_version"):
            proto.ClearField(field)  # type: ignore[arg-type, unused-ignore]
    digest.update(proto.SerializeToString(deterministic=True))
    for sample in samples:
        digest.update(pickle.dumps(sample, pickle.HIGHEST_PROTOCOL))
    return digest.hexdigest()


def _tag(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def _read(file: Path, names: Mapping[str, str]) -> Mapping[str, State]:
    states: dict[str, dict[str, Array]] = defaultdict(dict)
    with file.open("rb") as opened, np.load(opened) as stored:
        for entry in stored.files:
            tag, _, part = entry.partition(".")
            if tag in names:
                states[names[tag]][part] = stored[entry]
    return states
