"""Which files of a folder are its graphs."""

import os
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeGuard

from onnxq.data.beside import GRAPHS_FOLDER, read_object
from onnxq.io.remote.stores import is_there
from onnxq.io.remote.urls import located
from onnxq.passes.core.errors import OnnxqError

CONFIG_FILE, GENAI_FILE = "config.json", "genai_config.json"
MODEL_FILE = "model.onnx"
ENCODER_FILE, MERGED_FILE = "encoder_model.onnx", "decoder_model_merged.onnx"
_FIRST_STEP_FILE, _LATER_STEPS_FILE = "decoder_model.onnx", "decoder_with_past_model.onnx"
_DECODERS = ([MERGED_FILE], [MODEL_FILE], [_FIRST_STEP_FILE, _LATER_STEPS_FILE])


def is_folder(model: object) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(model, str | os.PathLike):
        return False
    return isinstance(place := located(model), Path) and os.path.isdir(place)  # noqa: PTH112


@dataclass(frozen=True)
class Layout:
    root: Path
    chains: tuple[tuple[Path, ...], ...]
    """Graphs that generate together, in running order. Runtimes prefer the first chain."""
    encoder: Path | None = None

    @classmethod
    def of(cls, root: Path) -> Self:
        if is_there(genai := root / GENAI_FILE):
            return cls._of_genai(genai)
        for place in (root, root / GRAPHS_FOLDER):
            if found := [*_decoders_in(place)]:
                encoder = place / ENCODER_FILE if is_there(place / ENCODER_FILE) else None
                return cls(root, tuple((*filter(None, [encoder]), *x) for x in found), encoder)
            if any(is_there(place / name) for name in (ENCODER_FILE, _LATER_STEPS_FILE)):
                raise missing(place / MERGED_FILE, "the decoder")
        others = sorted(path.relative_to(root).as_posix() for path in root.glob("**/*.onnx"))
        raise OnnxqError(
            f"{root} is a folder with no {MODEL_FILE}, nor {ENCODER_FILE} and {MERGED_FILE}. "
            + (
                f"Name one of its files, such as {others[0]}, or give the graphs those names."
                if others
                else f"Name an .onnx file, or for a model that transformers saved, write hf:{root}."
            )
        )

    @classmethod
    def _of_genai(cls, file: Path) -> Self:
        parts, graphs = read_object(file).get("model"), {}
        for role in ("encoder", "decoder"):
            part = parts.get(role) if isinstance(parts, dict) else None
            name = part.get("filename") if isinstance(part, dict) else None
            if part is None and role == "encoder":
                continue
            if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
                raise OnnxqError(
                    f"{file} must name a file of its folder as model.{role}.filename, and has "
                    f"{name!r:.80}. Mend it, or build the model again."
                )
            if not (path := file.parent / name).exists():
                raise missing(path, f"the {role} that {file.name} names")
            graphs[role] = path
        return cls(file.parent, (tuple(graphs.values()),), graphs.get("encoder"))

    @property
    def graphs(self) -> list[Path]:
        """Every graph once: the encoder first, and the preferred decoder last."""
        return [*dict.fromkeys(graph for chain in self.chains[::-1] for graph in chain)]


def preferred_graphs(files: Container[str]) -> list[str]:
    """Return the float graphs that a client would load from a repository, the encoder first."""
    for place in (f"{GRAPHS_FOLDER}/", ""):
        for names in _DECODERS:
            if place + names[0] in files:
                return [place + name for name in (ENCODER_FILE, *names) if place + name in files]
    return []


def missing(file: Path, what: str) -> OnnxqError:
    return OnnxqError(
        f"{file} is missing, which is {what}. Copy it from the model's source, or export the "
        "model again."
    )


def _decoders_in(place: Path) -> Iterator[tuple[Path, ...]]:
    for names in _DECODERS:
        if is_there(place / names[0]):
            yield tuple(place / name for name in names if is_there(place / name))
