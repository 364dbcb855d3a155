"""What decides a job's result besides its options and its files: the code, and the processor."""

import hashlib
import os
import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import onnxq.passes
from onnxq.batching.job import digest_of
from onnxq.runtime.cores import vector_flags

_LIBRARIES = (
    *("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "onnxsim"),
    *("openvino", "onnxruntime-genai", "onnxruntime-qnn", "tensorrt-rtx"),
    *("pillow", "soundfile", "soxr", "tokenizers"),
    *("onnxscript", "timm", "torch", "torchvision", "transformers"),
)


@cache
def onnxq_version() -> str:
    """Return the version, with a digest of the code: installs from git share a version."""
    digest = hashlib.sha256()
    for package in (onnxq, onnxq.passes):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{metadata.version('onnxq')}+{digest.hexdigest()[:12]}"


@cache
def toolchain() -> str:
    parts = [_processor()]
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{library} {metadata.version(library)}")
    return f"{onnxq_version()}.{digest_of(parts)}"


def _processor() -> str:
    """`cpu_kind` asks NumPy, which a batch with nothing to do does not wait for."""
    features = vector_flags() or [platform.processor()]
    masks = (os.environ.get(f"NPY_{word}_CPU_FEATURES", "") for word in ("ENABLE", "DISABLE"))
    return ",".join([platform.machine(), *features, *masks])
