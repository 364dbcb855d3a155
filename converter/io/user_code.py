"""Running a user's Python file, with its failures put into words."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from onnxq.passes.core.errors import OnnxqError

MODULE = "onnxq_user"


@contextmanager
def importable_from(folder: Path) -> Iterator[None]:
    entry = str(folder.absolute())
    sys.path.insert(0, entry)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(entry)


def run_file(file: Path, what: str) -> dict[str, Any]:
    """Return the names that it defines. It may import the modules beside it."""
    with importable_from(file.parent), explained(f"Cannot load {what} {file}", str(file)):
        return runpy.run_path(str(file), run_name=MODULE)


@contextmanager
def explained(failure: str, file: str | None = None) -> Iterator[None]:
    """Report the user's own line in place of a traceback, and keep prints out of the results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        kind = "" if isinstance(error, OnnxqError) else f"{type(error).__name__}: "
        raise OnnxqError(f"{failure}{where}: {kind}{str(error).rstrip('.')}.") from error
