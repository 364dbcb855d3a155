"""The samples of one job, read once and kept out of memory."""

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime

SYNTHETIC_SAMPLES = 8
HELD_OUT_SAMPLES = 32

Origin = Literal["held-out", "calibration", "synthetic"]


@dataclass(frozen=True)
class Samples:
    calibration: Spool[Batch]
    verification: Spool[Batch]
    verified_on: Origin

    @classmethod
    def of(cls, calibration: Spool[Batch], held_out: Spool[Batch]) -> "Samples":
        """Verify on the held-out samples, or where there are none on some of calibration's."""
        if len(held_out):
            return cls(calibration, held_out, "held-out")
        return cls(calibration, calibration.spread(HELD_OUT_SAMPLES), "calibration")


def count_of(batches: Spool[Batch]) -> int:
    return sum(batch.count for batch in batches)


def made_up_samples(model: ir.Model, inputs: list[InputSpec], runtime: Runtime) -> Samples:
    first, second = (
        Spool(synthetic_batches(model, inputs, SYNTHETIC_SAMPLES, seed, runtime)) for seed in (0, 1)
    )
    return Samples(first, second, "synthetic")
