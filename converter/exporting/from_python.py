"""`py:MODULE:CALLABLE`: the user's own code, which builds a torch module."""

import copy
import importlib
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from onnxq.exporting.checkpoint import apply_checkpoint, read_checkpoint
from onnxq.exporting.framework import explained_as
from onnxq.exporting.from_timm import image_config
from onnxq.exporting.network import ImageConfig, Network, Request
from onnxq.exporting.trace import trace_image_model
from onnxq.io.reads import note_read
from onnxq.io.user_code import Imports
from onnxq.passes.core.errors import OnnxqError, did_you_mean

# A file is imported under this name, so that one called `json.py` replaces nothing.
_FILE_MODULE = "_onnxq_source"


def load(name: str, request: Request) -> Network:
    """Import the module, call the builder with no arguments, and trace what it returns."""
    where, _, attribute = name.rpartition(":")
    if not where or not attribute:
        raise OnnxqError(
            f"{request.label} is not of the form py:MODULE:CALLABLE, as py:my_net:build and "
            "py:nets/my_net.py:Net are."
        )
    file = Path(where).expanduser() if where.endswith(".py") else None
    remedy = "MODULE is a .py file, or a module that imports from the current folder."
    imports = Imports(*([file.parent] if file else []), Path.cwd())
    with imports.active():
        with explained_as(f"Cannot import {where}", remedy):
            code = _import_file(file) if file else importlib.import_module(where)
        module = _build(code, attribute, request.label)
        if request.checkpoint:
            state = read_checkpoint(request.checkpoint)
            apply_checkpoint(module, state, request.label, request.checkpoint)
        timm_config = getattr(module, "pretrained_cfg", None)
        config = image_config(timm_config, request) if timm_config else ImageConfig()
        note_read(*filter(None, [code.__file__]))  # It may have been imported long before.
        network = trace_image_model(module, config, request)
    # A module's `forward` may import too.
    return replace(network, reference=imports.active()(network.reference))


def _build(code: ModuleType, attribute: str, label: str) -> Any:
    found: Any = code
    for part in attribute.split("."):
        if not hasattr(found, part):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise OnnxqError(f"{label}: the module has no {part!r}.{did_you_mean(part, public)}")
        found = getattr(found, part)
    remedy = "CALLABLE takes no arguments and returns a torch.nn.Module."
    with explained_as(f"Cannot build {label}", remedy):
        module = copy.deepcopy(found) if isinstance(found, torch.nn.Module) else found()
    if not isinstance(module, torch.nn.Module):
        raise OnnxqError(f"{label} returned {type(module).__name__!r}. {remedy}")
    return module


def _import_file(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_FILE_MODULE, file.absolute())
    assert spec is not None and spec.loader is not None
    code = sys.modules[_FILE_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    return code
