"""A backend opens and runs the files of a target."""

from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from onnxq.passes.core.metadata import read_record
from onnxq.passes.core.precisions import INTEGER_PRECISIONS
from onnxq.passes.lower.hazards import hazards_at
from onnxq.runtime.providers import short_name
from onnxq.runtime.session import Runtime, Session


@dataclass(frozen=True)
class Backend:
    """ONNX Runtime, with the provider that the user chose."""

    is_emulation: ClassVar[bool] = False
    """Whether the speed and the kernels that it shows are another runtime's."""

    def open(self, runtime: Runtime, model: ir.Model, label: str, *, is_timed: bool) -> Session:
        return runtime.open(model, label, is_timed=is_timed)


@dataclass(frozen=True)
class Emulation(Backend):
    """ONNX Runtime in another runtime's stead, without integer kernels that would mislead.

    Its own would saturate on weights that are not bounded for them, and would round the 16-bit
    input of an NPU's product to 8 bits.
    """

    provider: str
    """The one that takes the target's files as they are, by its short name."""
    has_bounded_weights: bool = True
    is_emulation = True

    def open(self, runtime: Runtime, model: ir.Model, label: str, *, is_timed: bool) -> Session:
        record, fuses_qdq = read_record(model, label), True
        is_integer = record and record.precision in INTEGER_PRECISIONS
        if is_integer and self.provider != short_name(runtime.provider):
            hazards = (x for node in model.graph.all_nodes() for x in hazards_at(node, model))
            fuses_qdq = self.has_bounded_weights and not any(hazards)
        return runtime.open(model, label, is_timed=is_timed, fuses_qdq=fuses_qdq)
