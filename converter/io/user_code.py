"""Running a user's Python file, with its failures put into words."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxq.io.process_state import diverted
from onnxq.passes.core.errors import OnnxqError

MODULE = "onnxq_user"

imported: ContextVar[set[ModuleType] | None] = ContextVar("imported", default=None)
"""If set, gets the user's modules as they leave `sys.modules`."""


class Imports:
    """The modules in a user's folders, which only the code that runs under `active` sees.

    So a later call finds an edited module, or another folder's of the same name.
    """

    def __init__(self, *folders: Path) -> None:
        self._folders = [folder.absolute() for folder in folders]
        self._modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        known = set(sys.modules)
        sys.modules.update({k: x for k, x in self._modules.items() if _top(k) not in known})
        sys.path[:0] = entries = [*map(str, self._folders)]
        try:
            yield
        finally:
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
        if (listed := imported.get()) is not None:
            listed.update(self._modules.values())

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


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_compiled(module: ModuleType) -> bool:
    return isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
