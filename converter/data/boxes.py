"""The boxes in one image: a detector's answer, or its labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxq.passes.core.graph import Array


@dataclass(frozen=True)
class Boxes:
    corners: Array
    """[n, 4]: left, top, right and bottom, in pixels of the model's input."""
    classes: Array
    """As the model or the label file numbers them."""
    scores: Array
    """1 for a label."""
    crowds: Array | None = None
    """Flags the labels that stand for many objects, which COCO's scoring ignores."""
    points: Array | None = None
    """[n, points, 3]: x and y in the same pixels, and a visibility or a confidence."""
    angles: Array | None = None
    """Radians by which each box is turned about its centre, from the x axis towards the y axis."""
    masks: Array | None = None
    """[n, height, width] flags. Each covers the whole input, at some resolution."""
    layouts: dict[str, "Boxes"] = field(default_factory=dict)
    """Every way to read a label file whose layout is open. These boxes are the first."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Why the file cannot have each of the other layouts."""

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, chosen: Array) -> "Boxes":
        columns: dict[str, Any] = {
            name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)
        }
        return Boxes(**{name: x[chosen] for name, x in columns.items()})

    def vertices(self) -> Array:
        """Return [n, 4, 2]: each box's corners once it is turned, clockwise in the picture."""
        flat = self.corners[:, [0, 2, 2, 0]] + 1j * self.corners[:, [1, 1, 3, 3]]
        if self.angles is not None:
            centres = flat.mean(1, keepdims=True)
            flat = centres + (flat - centres) * np.exp(1j * self.angles)[:, None]
        return np.stack([flat.real, flat.imag], -1)
