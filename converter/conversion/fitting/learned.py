"""What training makes of a calibrated model, in the terms that the passes take."""

from dataclasses import dataclass

from onnxq.passes.core.graph import Array
from onnxq.passes.core.plan import FittedWeight


@dataclass(frozen=True)
class Learned:
    constants: dict[str, Array]
    """Float weights, biases and the parameters of norms, by tensor."""
    weights: dict[str, FittedWeight]
    """By layer."""
    scales: dict[str, tuple[float, int]]
    """The scale and the zero point of each activation that has stored ones, by tensor."""
