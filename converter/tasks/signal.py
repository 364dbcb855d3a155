"""Any other model, judged by how much of each output channel's variation it keeps."""

from typing import Self

from onnxq.tasks.probe import Probe
from onnxq.tasks.task import Task

MAY_BE_BOXES = (
    "the outputs may be boxes, but in no layout that onnxq knows. Name one with "
    "--task detection:LAYOUT, or decode them in --task FILE.py"
)
_NO_OTHER = "the values point to no other task"


class Signal(Task):
    name = "signal"
    needs = "nothing"
    good, broken = 20.0, 8.0
    """In dB of centered SQNR. At 20 dB, a regression loses a hundredth of what it explains."""
    index_limits = 13.0, 5.0
    """For indices, of which 95% and 68% are then equal."""
    has_agreement = False

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self:
        name = next(iter(probe.first.outputs))
        tables = (sorted(x.shape[1:]) for x in probe.floats.values() if x.ndim == 3)
        has_long_table = probe.first.image_shape and any(b > 10 * a > 40 for a, b in tables)
        return cls(name, assumption=MAY_BE_BOXES if has_long_table else _NO_OTHER)
