"""Running a user's Python file, with its failures put into words."""

import importlib
import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxq.io.process_state import diverted
from onnxq.io.remote.stores import is_there
from onnxq.passes.core.errors import OnnxqError

MODULE = "onnxq_user"

# What is installed, or made up by the system, is none of the user's files.
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_SYSTEM_FOLDERS = (sysconfig.get_path("stdlib"), "/dev", "/proc", "/sys")

_written: ContextVar[set[Path] | None] = ContextVar("written", default=None)
"""Set while a user's file runs: what it has opened for writing."""


class Imports:
    """The modules in a user's folders, which only the code that runs under `active` sees.

    So a later call finds an edited module, or another folder's of the same name.
    """

    def __init__(self, *folders: Path) -> None:
        self._folders = [folder.absolute() for folder in folders]
        self._modules: dict[str, ModuleType] = {}
        self._written: set[Path] = set()
        importlib.invalidate_caches()
        if folders:
            _watch_opens()

    @contextmanager
    def active(self) -> Iterator[None]:
        known = set(sys.modules)
        sys.modules.update({k: x for k, x in self._modules.items() if _top(k) not in known})
        sys.path[:0] = entries = [*map(str, self._folders)]
        token = _written.set(self._written)
        try:
            yield
        finally:
            _written.reset(token)
            loaded = sys.modules.copy()
            self._withdraw({k: loaded[k] for k in loaded.keys() - known if _top(k) not in known})
            for entry in filter(sys.path.__contains__, entries):
                sys.path.remove(entry)

    def _withdraw(self, new: dict[str, ModuleType]) -> None:
        own = {name for name, module in new.items() if "." not in name and self._holds(module)}
        # A compiled module cannot be imported twice.
        own -= {_top(name) for name, module in new.items() if _is_compiled(module)}
        for name in (name for name in new if _top(name) in own):
            sys.modules.pop(name, None)
            self._modules[name] = new[name]

    def _holds(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin]) if spec else []
        return any(place and Path(place).parent in self._folders for place in places)


def run_file(file: Path, what: str) -> tuple[dict[str, Any], Imports]:
    """Return the names that it defines, and the modules beside it, which it may import."""
    imports = Imports(file.parent)
    with imports.active(), explained(f"Cannot load {what} {file}", str(file)):
        return runpy.run_path(str(file), run_name=MODULE), imports


@contextmanager
def explained(failure: str, file: str | None = None) -> Iterator[None]:
    """Report the user's own line in place of a traceback, and keep prints out of the results."""
    try:
        with diverted("stdout", sys.stderr):
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        kind = "" if isinstance(error, OnnxqError) else f"{type(error).__name__}: "
        raise OnnxqError(f"{failure}{where}: {kind}{str(error).rstrip('.')}.") from error


@cache
def _watch_opens() -> None:
    """A hook cannot be removed, so it is added only once a user's file is to run."""
    sys.addaudithook(_note_opened)


def _note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    """The modules and files that a user's code reads are inputs too."""
    if event not in ("open", "import") or (written := _written.get()) is None:
        return
    # Only a compiled module has its file in the event; the source of another is opened.
    name, flags = (arguments[0], arguments[2]) if event == "open" else (arguments[1], os.O_RDONLY)
    if not isinstance(name, str | bytes | os.PathLike):
        return
    file = Path(os.fsdecode(name)).absolute()
    if _LIBRARY_FOLDERS & {*file.parts} or any(map(file.is_relative_to, _SYSTEM_FOLDERS)):
        return
    if flags & (os.O_WRONLY | os.O_RDWR):
        written.add(file)
    elif file not in written and not os.path.isdir(file):  # noqa: PTH112
        token = _written.set(None)  # Noting a file may open it.
        try:
            is_cached = file.parent.name == "__pycache__"
            is_there(file.parent.with_name(f"{_top(file.name)}.py") if is_cached else file)
        finally:
            _written.reset(token)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_compiled(module: ModuleType) -> bool:
    return isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
