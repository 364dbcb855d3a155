"""Choosing the ONNX Runtime provider that models run on."""

import sys

import onnxruntime as ort

from onnxq.io.process_state import diverted
from onnxq.passes.core.errors import OnnxqError

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ON_CUDA = (_CUDA, "TensorrtExecutionProvider")
_PLUGINS = ("QNN", "OpenVINO")
"""Those that onnxq hosts itself, where the installed ONNX Runtime was not built with them."""


def short_name(provider: str) -> str:
    """Return the name that people use: CUDA for CUDAExecutionProvider."""
    return provider.removesuffix(_SUFFIX)


def options_of(provider: str) -> dict[str, str]:
    # TF32 keeps 10 bits of mantissa, as fp16 does. The original must be the float32 reference.
    return {"use_tf32": "0"} if provider == _CUDA else {}


def load_libraries(provider: str) -> None:
    """pip installs CUDA and cuDNN in folders that the system's loader does not search."""
    if provider in _ON_CUDA:
        with diverted("stdout", sys.stderr):
            ort.preload_dlls()


def find_plugin(name: str | None) -> str:
    wanted = str(name).strip().lower().removesuffix(_SUFFIX.lower())
    lacking = (x for x in _PLUGINS if x + _SUFFIX not in ort.get_available_providers())
    return next((x for x in lacking if x.lower() == wanted), "")


def find_provider(name: str | None) -> str:
    """Return the full name of an installed provider, given in full or short, in any letter case."""
    installed: list[str] = ort.get_available_providers()
    wanted = str(name or CPU).strip().lower()
    for provider in installed:
        if wanted in (provider.lower(), short_name(provider).lower()):
            return provider
    raise OnnxqError(
        f"--provider is {name!r}, but the installed ONNX Runtime has only "
        f"{', '.join(map(short_name, installed))}. Choose one of those, or replace onnxruntime "
        "with a build that has it, such as onnxruntime-gpu for CUDA and TensorRT."
    )
