"""Python runs this as it starts, since `onnxq record` puts this folder on PYTHONPATH.

It imports nothing new until the program imports onnxruntime, and it leaves `sys.path` as it would
have been, so that every import of the program finds what it always does.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)  # noqa: PTH120
_LOGS = os.environ.get("ONNXQ_RECORDING")
_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
_PACKAGE = "_onnxq_injected"


class _Finder:
    """Lets the other finders find onnxruntime's sessions, and hooks them once they are loaded."""

    def find_spec(self, name: str, *where: "Any") -> "Any":
        if name != _SESSIONS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, *where) for x in later if hasattr(x, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _hook(module)


def _hook(sessions: "Any") -> None:
    try:
        from importlib import import_module

        package = sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        package.__path__ = [os.path.join(_HERE, os.pardir, "injected")]  # noqa: PTH118
        import_module(_PACKAGE + ".hooks").install(sessions, _LOGS)
    except Exception as error:
        print("onnxq cannot record this process:", repr(error), file=sys.stderr)


if _LOGS and _SESSIONS in sys.modules:  # A .pth file has imported it.
    _hook(sys.modules[_SESSIONS])
elif _LOGS:
    sys.meta_path.insert(0, _Finder())

# Now the user's own. If there is none, `site` takes the ImportError as it would without this file.
sys.path[:] = [entry for entry in sys.path if entry != _HERE]
del sys.modules[__name__]
__import__(__name__)
