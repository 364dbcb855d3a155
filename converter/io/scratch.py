"""Unfinished files. Each has a lock beside it, which tells whether its writer still lives."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".onnxq-"


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `folder`, which is made, and remove whatever is left there."""
    remove_abandoned(folder)
    with locked(folder, secrets.token_hex(8)) as scratch:
        yield scratch


def remove_abandoned(folder: Path) -> None:
    """Remove the unfinished files of processes that were killed."""
    for lock in folder.glob(f"{_PREFIX}*.lock"):
        with suppress(OSError), locked(folder, lock.stem.removeprefix(_PREFIX), waits=False):
            pass


@contextmanager
def locked(folder: Path, key: str, *, waits: bool = True) -> Iterator[Path]:
    """Take turns with whoever else asks for `key`, and yield the scratch file that goes with it."""
    from filelock import FileLock  # It imports asyncio, which `--help` should not wait for.

    lock = folder / f"{_PREFIX}{key}.lock"
    scratch = lock.with_suffix(".part")
    with FileLock(lock, timeout=-1 if waits else 0):
        try:
            yield scratch
        finally:
            # While it is held: filelock sends one who waits on a removed file to a new one.
            with suppress(OSError):
                scratch.unlink(missing_ok=True)
                lock.unlink()
