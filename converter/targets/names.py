"""The targets by name. Light enough for `--help` to import."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxq.targets.target import Target

TARGETS = ("cpu", "tensorrt", "openvino", "qnn", "web", "genai")


def target_named(name: str) -> "Target":
    """Return the record in the package of that name, one of `TARGETS`."""
    target: Target = import_module(f"onnxq.targets.{name}").TARGET
    return target
