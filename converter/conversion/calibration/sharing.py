"""Statistics that one conversion gathers and others reuse.

They are reused only where gathering them again would give the same bits: for the same graph,
weights, samples and collectors. Even one more watched tensor changes what the runtime fuses.
"""

import hashlib
import logging
import pickle
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from filelock import FileLock

from onnxq.data.batches import Batch
from onnxq.io.scratch import scratch_in
from onnxq.passes.core.graph import Array, all_values, read
from onnxq.passes.core.protos import with_external_weights

logger = logging.getLogger(__name__)

State = dict[str, dict[str, Array]]

folder: ContextVar[Path | None] = ContextVar("folder", default=None)
"""Where shared statistics lie. Nothing is shared unless it is set."""


class Restorable(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def gather_once(
    gather: Callable[[], None],
    statistics: Restorable,
    model: ir.Model,
    batches: Iterable[Batch],
    settings: object,
) -> None:
    """Fill `statistics` from the shared folder, or else by `gather`, and leave them there."""
    shared = folder.get()
    # A run is also what tells the types that shape inference could not.
    if shared is None or any(value.name and not value.type for value in all_values(model)):
        gather()
        return
    empty = statistics.state()
    file = shared / f"{_key(empty, model, batches, settings)}.npz"
    with ExitStack() as turn:
        # Sharing only saves time, so a full disk or a folder that was swept away is no failure.
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile):
            turn.enter_context(FileLock(file.with_suffix(".lock")))
            statistics.restore(_read(file, empty))
            logger.info("Reusing the statistics that another job gathered.")
            return
        gather()
        with suppress(OSError):
            _write(file, statistics.state())


def _key(empty: State, model: ir.Model, batches: Iterable[Batch], settings: object) -> str:
    collectors = {
        name: [array.shape or array.item() for array in arrays.values()]
        for name, arrays in empty.items()
    }
    digest = hashlib.sha256(repr((settings, sorted(collectors.items()))).encode())

    def absorb(tensor: ir.TensorProtocol) -> tuple[str, int]:
        digest.update(read(tensor).tobytes())
        return "", 0

    digest.update(with_external_weights(model, absorb).SerializeToString(deterministic=True))
    for batch in batches:
        digest.update(pickle.dumps(batch.feed, pickle.HIGHEST_PROTOCOL))
    return digest.hexdigest()


def _read(file: Path, empty: State) -> State:
    with np.load(file) as stored:
        return {
            name: {part: stored[f"{number}.{part}"] for part in empty[name]}
            for number, name in enumerate(sorted(empty))
        }


def _write(file: Path, state: State) -> None:
    arrays: dict[str, Any] = {
        f"{number}.{part}": array
        for number, name in enumerate(sorted(state))
        for part, array in state[name].items()
    }
    with scratch_in(file.parent) as scratch:
        with scratch.open("wb") as opened:
            np.savez(opened, **arrays)
        scratch.replace(file)
