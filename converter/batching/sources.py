"""What a job's `source` or `model` names, told without loading it."""

import re
from pathlib import PurePosixPath

from onnxq.io.remote.urls import file_name, is_url

_PREFIX = re.compile(r"(timm|torchvision|hf|py):(.*)", re.IGNORECASE)


def is_named_source(name: str) -> bool:
    """Whether it is one such as `timm:NAME`, and no file."""
    return not is_url(name) and _PREFIX.match(name) is not None


def is_program(name: str) -> bool:
    return not is_named_source(name) and file_name(name).lower().endswith(".pt2")


def runs_code(name: str) -> bool:
    """A .pt2 file may hold pickles."""
    return name.lower().startswith("py:") or is_program(name)


def stem_of(name: str) -> str:
    """Return what stands for `{model}` in a template."""
    if is_named_source(name):
        return re.split(r"[:/\\]", name.rstrip("/\\"))[-1].strip(". ")
    return PurePosixPath(file_name(name)).stem
