"""What a converted file records about itself, in one entry of the model's metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, nodes_by_name, values_by_name
from onnxq.passes.core.record_key import RECORD_KEY

RECORD_VERSION = 1
STEPS_PER_OCTAVE = 8


def factors_of(exponents: Sequence[int] | Array) -> Array:
    """Channel factors are stored as whole numbers of steps, which any file holds exactly."""
    return np.asarray(np.exp2(np.asarray(exponents) / STEPS_PER_OCTAVE), np.float32)


@dataclass(frozen=True)
class Rescaling:
    """Tensors whose channels now hold the original's, each divided by a factor."""

    tensors: list[str]
    axis: int
    exponents: list[int]

    def factors_for(self, rank: int) -> Array:
        """Return the factors, shaped to multiply a tensor of this rank."""
        return factors_of(self.exponents).reshape(-1, *[1] * (rank - 1 - self.axis % rank))


@dataclass(frozen=True)
class Rotated:
    """Tensors that hold the original's times `Orthogonal(width, seed)`, before any rescaling."""

    tensors: list[str]
    axis: int
    width: int
    seed: int


@dataclass(frozen=True)
class LoweredForms:
    """Where lowering has left a layer without a node, or a tensor with other content."""

    fused: dict[str, str] = field(default_factory=dict)
    """By layer, the node that computes it along with another."""
    single_rows: dict[str, int] = field(default_factory=dict)
    """By tensor, the one row of the original's that it holds: 0 or -1."""
    joined: dict[str, list[str]] = field(default_factory=dict)
    """By Split, the layers whose results it takes from one product."""


def lowered_forms(model: ir.Model) -> LoweredForms:
    """Return the note that the passes keep for the record."""
    forms: LoweredForms = model.meta.setdefault(RECORD_KEY, LoweredForms())
    return forms


@dataclass(frozen=True)
class Record:
    """Lets later commands recognise the file, and match it with its original."""

    precision: str
    aliases: dict[str, str]
    """The alias of each layer, by its name."""
    rescalings: list[Rescaling] = field(default_factory=list)
    target: str = "cpu"
    lowered: LoweredForms = field(default_factory=LoweredForms)
    rotations: list[Rotated] = field(default_factory=list)


def copy_descriptions(old: ir.Model, new: ir.Model) -> None:
    """Put back the metadata that another library dropped, on whatever kept its name."""
    for key in ("producer_name", "producer_version", "domain", "model_version"):
        setattr(new, key, getattr(old, key))
    pairs: list[tuple[Any, Any]] = [(old, new), (old.graph, new.graph)]
    for by_name in (nodes_by_name, values_by_name):
        twins: Mapping[str, Any] = by_name(old)
        pairs += [(twins[name], item) for name, item in by_name(new).items() if name in twins]
    for source, item in pairs:
        item.doc_string = item.doc_string or source.doc_string
        item.metadata_props.update(source.metadata_props)


def write_record(model: ir.Model, record: Record) -> None:
    content: dict[str, Any] = {"version": RECORD_VERSION} | asdict(record)
    model.metadata_props[RECORD_KEY] = json.dumps(content, separators=(",", ":"))


def read_record(model: ir.Model, label: str) -> Record | None:
    """Return the record of a file that `convert` wrote, else None."""
    if RECORD_KEY not in model.metadata_props:
        return None
    try:
        content = json.loads(model.metadata_props[RECORD_KEY])
        if content["version"] == RECORD_VERSION:
            rescalings = [Rescaling(**entry) for entry in content["rescalings"]]
            aliases, target = dict(content["aliases"]), str(content.get("target", "cpu"))
            lowered = {key: dict(x) for key, x in dict(content.get("lowered", {})).items()}
            rotations = [Rotated(**entry) for entry in content.get("rotations", ())]
            return Record(
                content["precision"],
                aliases,
                rescalings,
                target,
                LoweredForms(**lowered),
                rotations,
            )
    except (KeyError, TypeError, ValueError):
        pass
    raise OnnxqError(
        f"{label} has a metadata entry {RECORD_KEY!r} that is damaged or from a newer onnxq. "
        "Upgrade onnxq, or convert the original again."
    )
