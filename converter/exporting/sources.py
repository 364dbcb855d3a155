"""Telling what a SOURCE names, and loading it with the module for that kind."""

import os
from importlib import import_module
from pathlib import PurePath
from typing import Any

import onnx

from onnxq.exporting import from_onnx
from onnxq.exporting.framework import explained_as
from onnxq.exporting.network import Network, Request
from onnxq.exporting.prefixes import HUB, split_prefix
from onnxq.exporting.repository import Repository
from onnxq.exporting.result import FolderResult
from onnxq.io.load import ModelSource
from onnxq.io.remote.trust import refuse_remote_code
from onnxq.io.remote.urls import Url, located, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

# Imported only when named, so that an ONNX file needs no torch.
_LOADERS = {
    "timm": "from_timm",
    "torchvision": "from_torchvision",
    HUB: "from_hf",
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


def load_folder(source: ModelSource, request: Request, *, is_flat: bool) -> FolderResult:
    """Return the checked content of a folder: in the Hub's layout, or flat as `--cache` has it."""
    loader, name = ("from_onnx", "") if isinstance(source, onnx.ModelProto) else _kind(source)
    if loader != _LOADERS[HUB]:
        asked, fix = ("--cache", "leave --cache out") if is_flat else ("A folder", "name a file")
        raise OnnxqError(
            f"{asked} needs a model of transformers, which {request.label} is not. Name one as "
            f"hf:ID or hf:FOLDER, or {fix}."
        )
    _check_checkpoint(request)
    # Importing torch takes long, so a wrong id or an output inside the source is refused first.
    repository, loader = Repository(name), "generative.from_hf" if is_flat else "hf_folder"
    result: FolderResult = _load_with_torch(loader, repository, request)
    return result


def checked_name(prefix: str, name: str) -> str:
    refuse_remote_code(f"{prefix}:", name)
    if not name:
        raise OnnxqError(f"{prefix}: names no model. {_FORMS}")
    return name


def _check_checkpoint(request: Request) -> None:
    if request.checkpoint and not request.checkpoint.is_file():
        raise OnnxqError(f"The checkpoint {request.checkpoint} is not a file. Check its path.")


def _load_with_torch(loader: str, name: str | Repository, request: Request) -> Any:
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
    prefix, name = split_prefix(source, _LOADERS)
    if prefix:
        return _LOADERS[prefix], checked_name(prefix, name)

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
        start, has_colon, _ = str(source).partition(":")
        hint = did_you_mean(start, _LOADERS) if has_colon else ""
        raise OnnxqError(f"{str(source)!r} is neither a file nor a known source.{hint} {_FORMS}")
    if suffix == ".pt2" and not path.is_file():
        raise OnnxqError(f"{path} is not a file. Check its path.")
    return "from_pt2" if suffix == ".pt2" else "from_onnx", str(path)
