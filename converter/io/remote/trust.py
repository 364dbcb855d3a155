"""Keeping whatever comes from a URL from running as code."""

from collections.abc import Collection

from onnxq.io.remote.urls import Name, is_url, shown
from onnxq.passes.core.errors import OnnxqError

_SUFFIXES = {"output": ".onnx", "save_plan": ".json", "html": ".html"}


def is_other_kind(key: str, name: str) -> bool:
    """An output of any other kind than its own could replace a script, and so be code to run."""
    return key in _SUFFIXES and not name.lower().endswith(_SUFFIXES[key])


def check_remotely_named(file: Name, key: str, name: str) -> None:
    if is_other_kind(key, name):
        raise OnnxqError(
            f"{shown(file)} sets {key} to {shown(name)}, but a file from a URL may only name an "
            f"{_SUFFIXES[key]} file there. Rename it, or download the file and read it first."
        )


def refuse_remote_code(flag: str, names: object) -> None:
    """Refuse a URL as the value of `flag`, or among its values."""
    for name in names if isinstance(names, Collection) and not isinstance(names, str) else [names]:
        if is_url(name):
            raise OnnxqError(
                f"{flag} got {shown(str(name))}, and onnxq runs no code from a URL. "
                "If you trust the file, download it and name the copy."
            )
