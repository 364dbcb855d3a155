"""What a converted file records about itself, in one entry of the model's metadata."""

import json
from dataclasses import asdict, dataclass, field

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

RECORD_KEY = "onnxq.conversion"
RECORD_VERSION = 1
STEPS_PER_OCTAVE = 8


@dataclass(frozen=True)
class Rescaling:
    """Tensors whose channels now hold the original's, each divided by a factor."""

    tensors: list[str]
    axis: int
    exponents: list[int]

    @property
    def factors(self) -> Array:
        return np.asarray(np.exp2(np.array(self.exponents) / STEPS_PER_OCTAVE), np.float32)

    def factors_for(self, rank: int) -> Array:
        """Return the factors, shaped to multiply a tensor of this rank."""
        return self.factors.reshape(-1, *[1] * (rank - 1 - self.axis % rank))


@dataclass(frozen=True)
class Record:
    """Lets later commands recognise the file, and match it with its original."""

    precision: str
    aliases: dict[str, str]
    """The alias of each layer, by its name."""
    rescalings: list[Rescaling] = field(default_factory=list)


def write_record(model: ir.Model, record: Record) -> None:
    content = {"version": RECORD_VERSION} | asdict(record)
    model.metadata_props[RECORD_KEY] = json.dumps(content, separators=(",", ":"))


def read_record(model: ir.Model, label: str) -> Record | None:
    """Return the record of a file that `convert` wrote, else None."""
    if RECORD_KEY not in model.metadata_props:
        return None
    try:
        content = json.loads(model.metadata_props[RECORD_KEY])
        if content["version"] == RECORD_VERSION:
            rescalings = [Rescaling(**entry) for entry in content["rescalings"]]
            return Record(content["precision"], dict(content["aliases"]), rescalings)
    except (KeyError, TypeError, ValueError):
        pass
    raise OnnxqError(
        f"{label} has a metadata entry {RECORD_KEY!r} that is damaged or from a newer onnxq. "
        "Upgrade onnxq, or convert the original again."
    )
