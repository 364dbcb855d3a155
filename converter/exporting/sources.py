"""Telling what a SOURCE names, and loading it with the module for that kind."""

import os
import re
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

import onnx

from onnxq.exporting import from_onnx
from onnxq.exporting.framework import explained_as
from onnxq.exporting.network import Network, Request
from onnxq.exporting.result import FolderResult
from onnxq.io.load import ModelSource
from onnxq.io.reads import note_read
from onnxq.io.remote.trust import refuse_remote_code
from onnxq.io.remote.urls import Url, located, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

# Imported only when named, so that an ONNX file needs no torch.
_LOADERS = {
    "timm": "from_timm",
    "torchvision": "from_torchvision",
    "hf": "from_hf",
    "py": "from_python",
}
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
_FORMS = (
    "A source is timm:NAME, torchvision:NAME, hf:ID, py:MODULE:CALLABLE, "
    "a .pt2 file or an .onnx file."
)
_INSTALL = 'It needs the torch extra: run pip install ".[torch]" in a clone of onnxq.'


def load_network(source: ModelSource, request: Request) -> Network:
    """Return the source as a float ONNX graph."""
    loader, name = ("from_onnx", "") if isinstance(source, onnx.ModelProto) else _kind(source)
    if request.checkpoint and loader in ("from_onnx", "from_pt2"):
        raise OnnxqError(f"{request.label} holds its own weights. Leave --checkpoint out.")
    _check_checkpoint(request)
    if loader == "from_onnx":
        return from_onnx.load(source, request)
    network: Network = _load_with_torch(loader, name, request)
    return network


def load_folder(source: ModelSource, request: Request) -> FolderResult:
    """Return a model that generates, as the checked content of a folder."""
    loader, name = ("from_onnx", "") if isinstance(source, onnx.ModelProto) else _kind(source)
    if loader != "from_hf":
        raise OnnxqError(
            f"--cache needs a model of transformers, which {request.label} is not. Name one as "
            "hf:ID or hf:FOLDER, or leave --cache out."
        )
    _check_checkpoint(request)
    if (saved := Path(name).expanduser()).is_dir():
        note_read(saved)  # Importing torch takes long, and an output inside is refused at once.
    result: FolderResult = _load_with_torch("generative.from_hf", name, request)
    return result


def _check_checkpoint(request: Request) -> None:
    if request.checkpoint and not request.checkpoint.is_file():
        raise OnnxqError(f"The checkpoint {request.checkpoint} is not a file. Check its path.")


def _load_with_torch(loader: str, name: str, request: Request) -> Any:
    with explained_as(f"Cannot export {request.label}", _INSTALL):
        import onnxscript  # noqa: F401  # torch would miss it only after the download.
        import torch

        module = import_module(f"onnxq.exporting.{loader}")
    # Weights that a builder leaves random are the same in every run.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return module.load(name, request)


def _kind(source: str | os.PathLike[str]) -> tuple[str, str]:
    if not isinstance(source, str | os.PathLike):
        raise OnnxqError(f"Cannot export a {type(source).__name__}. {_FORMS}")
    # One letter before a colon is a Windows drive.
    prefixed = re.fullmatch(r"(\w{2,}):(.*)", source.strip()) if isinstance(source, str) else None
    if prefixed and prefixed[1].lower() in _LOADERS and not prefixed[2].startswith("//"):
        refuse_remote_code(f"{prefixed[1]}:", prefixed[2].strip())
        if not prefixed[2]:
            raise OnnxqError(f"{source} names no model. {_FORMS}")
        return _LOADERS[prefixed[1].lower()], prefixed[2].strip()

    path = located(source)
    suffix = PurePath(path.name).suffix.lower()
    if suffix in _WEIGHT_SUFFIXES:
        raise OnnxqError(
            f"{shown(path)} holds weights, which need their architecture: pass it as "
            "--checkpoint, with a source such as timm:NAME or py:MODULE:CALLABLE."
        )
    if isinstance(path, Url):
        if suffix == ".pt2":  # torch may unpickle any object in it.
            refuse_remote_code("export", path)
        return "from_onnx", path
    if (path / "config.json").is_file():
        raise OnnxqError(f"{path} is a folder. If transformers saved it, name it as hf:{path}.")
    if not path.exists() and suffix not in (".onnx", ".pt2"):
        hint = did_you_mean(prefixed[1], _LOADERS) if prefixed else ""
        raise OnnxqError(f"{str(source)!r} is neither a file nor a known source.{hint} {_FORMS}")
    if suffix == ".pt2" and not path.is_file():
        raise OnnxqError(f"{path} is not a file. Check its path.")
    return "from_pt2" if suffix == ".pt2" else "from_onnx", str(path)
