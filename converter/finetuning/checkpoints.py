"""Checkpoints: NumPy archives of plain arrays and one JSON header, so reading runs no code."""

import io
import re
import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError

from onnxq.config.options import flag_of
from onnxq.io.atomic import replacing
from onnxq.io.marks import may_be_output
from onnxq.io.remote.urls import Name
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

CHECKPOINT_VERSION = 2
LAST, BEST, METRICS = "last.npz", "best.npz", "metrics.csv"

Arrays = dict[str, Array]
Stage = Literal["float", "rounded"]
Row = dict[str, int | float | None]

_DAMAGE = (
    *(ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError, SyntaxError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


class Header(BaseModel):
    version: int = CHECKPOINT_VERSION
    fingerprint: str
    """Of the model that the user named."""
    run: dict[str, Any]
    """Everything else that decides the weights, by keyword."""
    drawn_from: NonNegativeInt = 0
    """The items that calibration drew from, or 0 if it took the first."""
    cpu_kind: str | None = None
    """In version 1, what the cost rule planned for, if there was one."""
    stage: Stage
    plan: str | None = None
    """As JSON, the one that a rounded stage trains. Version 1 has none."""
    steps_done: int
    best_step: int
    best_loss: float | None
    """On the held-out samples."""
    loss_scaler: dict[str, int | float] = {}
    history: list[Row] = []


class _Index(BaseModel):
    version: int
    names: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    groups: dict[str, Arrays]
    """`network`; and to resume from, `optimiser`, an earlier `best` and the `float` result."""
    label: str = ""

    def group(self, name: str, like: Arrays) -> Arrays:
        """Return a group. `like` fills in what another release did not train in this form."""
        found = {_unnumbered(key): x for key, x in self.groups.get(name, {}).items()}
        pairs = ((key, own, found.get(_unnumbered(key))) for key, own in like.items())
        fitting = {
            k: x
            for k, own, x in pairs
            if x is not None and (x.shape, x.dtype) == (own.shape, own.dtype)
        }
        if like and not fitting:
            raise OnnxqError(
                f"The tensors in the checkpoint {self.label} do not fit the model. It was edited, "
                "or another release of onnxq prepared the model. Start again without it."
            )
        return like | fitting

    def require_model(self, fingerprint: str, label: str) -> None:
        if self.header.fingerprint != fingerprint:
            raise OnnxqError(
                f"The checkpoint {self.label} was made for another model: {label} has other nodes "
                "or weights. Name the model that it was trained from."
            )

    def require_run(self, run: dict[str, Any]) -> None:
        # Version 1 has these two in other forms.
        unlike = ("fallback", "plan") if self.header.version == 1 else ()
        for key in (x for x in run if x not in unlike and self.header.run.get(x) != run[x]):
            was = self.header.run.get(key)
            change = f"{flag_of(key)} {was}, and this run has {run[key]}"
            if key in ("data", "init", "plan"):
                change = f"another {flag_of(key)}"
            elif isinstance(was, bool):
                change = f"{flag_of(key)} {'on' if was else 'off'}"
            raise OnnxqError(
                f"The checkpoint {self.label} was made with {change}. Repeat the first command "
                "with --resume added, or start again with --force in its place."
            )


def _unnumbered(key: str) -> str:
    """A layer's bias gets a new number each time that a step rewrites it."""
    return re.sub(r"/bias_\d+$", "/bias", key)


def files_in(folder: Name | None) -> list[Path]:
    """Return what a run writes in its checkpoint folder."""
    return [] if folder is None else [Path(folder, name) for name in (LAST, BEST, METRICS)]


def may_be_own(file: Path) -> bool:
    return file.name in (LAST, BEST) or may_be_output(file)


def refuse_earlier_run(folder: Name | None) -> None:
    if earlier := next(filter(Path.exists, files_in(folder)), None):
        raise OnnxqError(
            f"{earlier} exists, and a new run would delete it. Pass --resume to continue that run, "
            "--checkpoints with another folder, or --force to start again."
        )


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Replace `path` in one step. Arrays go by number, since a tensor's name may be any text."""
    names = {group: list(arrays) for group, arrays in checkpoint.groups.items()}
    texts = {"index": _Index(version=CHECKPOINT_VERSION, names=names), "header": checkpoint.header}
    members: dict[str, Any] = {
        key: np.frombuffer(text.model_dump_json().encode(), np.uint8) for key, text in texts.items()
    }
    for group, arrays in checkpoint.groups.items():
        members |= {f"{group}_{number}": x for number, x in enumerate(arrays.values())}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **members)


def content_of(path: Path, *, may_be_absent: bool = False) -> bytes | None:
    if may_be_absent and not path.exists():
        return None
    if not path.is_file():
        hint = f" Name a file in it, such as {path / BEST}." if path.is_dir() else ""
        raise OnnxqError(f"The checkpoint {path} is missing, or is no file.{hint}")
    try:
        return path.read_bytes()
    except OSError as error:
        raise OnnxqError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error


def parse_checkpoint(content: bytes, label: str) -> Checkpoint:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            if any(member.compress_type for member in archive.zip.infolist()):
                raise ValueError("Packed members may expand without limit.")
            index = _Index.model_validate_json(archive["index"].tobytes())
            if not 1 <= index.version <= CHECKPOINT_VERSION:
                raise OnnxqError(
                    f"The checkpoint {label} has version {index.version}, and this onnxq reads "
                    f"up to {CHECKPOINT_VERSION}. Upgrade onnxq."
                )
            header = Header.model_validate_json(archive["header"].tobytes())
            groups = {
                group: {name: archive[f"{group}_{number}"] for number, name in enumerate(names)}
                for group, names in index.names.items()
            }
    except (*_DAMAGE, ValidationError, AttributeError) as error:
        raise OnnxqError(
            f"{label} is damaged, or is no checkpoint that `onnxq finetune` wrote. Copy it again, "
            "or start again without it."
        ) from error
    return Checkpoint(header, groups, label)
