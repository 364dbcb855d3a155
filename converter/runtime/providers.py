"""Choosing the ONNX Runtime provider that models run on."""

import onnxruntime as ort

from onnxq.passes.core.errors import OnnxqError

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"


def short_name(provider: str) -> str:
    """Return the name that people use: CUDA for CUDAExecutionProvider."""
    return provider.removesuffix(_SUFFIX)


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
