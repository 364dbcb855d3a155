"""What a config or a jobs file from a URL may have onnxq write."""

from onnxq.passes.core.errors import OnnxqError
from onnxq.remote.urls import Name, shown

_SUFFIXES = {"output": ".onnx", "save_plan": ".json", "html": ".html"}


def check_remotely_named(file: Name, key: str, name: str) -> None:
    """An output of any other kind could replace a script, and so be code to run."""
    if key in _SUFFIXES and not name.lower().endswith(_SUFFIXES[key]):
        raise OnnxqError(
            f"{shown(file)} sets {key} to {shown(name)}, but a file from a URL may only name an "
            f"{_SUFFIXES[key]} file there. Rename it, or download the file and read it first."
        )
