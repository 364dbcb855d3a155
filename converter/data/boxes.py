"""The boxes in one image: a detector's answer, or its labels."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxq.data.outlines import mapped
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
    outlines: Array | None = None
    """Each label's `Outline`, or None."""
    areas: Array | None = None
    """Of the labelled objects themselves, by which COCO scales the errors of key points."""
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

    def moved(self, matrix: Array, canvas: tuple[int, int] = (1, 1)) -> "Boxes":
        """Return labels after an affine map that keeps upright boxes upright."""
        ends = mapped(self.corners.reshape(-1, 2, 2), matrix)
        changes: dict[str, Any] = {"corners": np.hstack([ends.min(1), ends.max(1)])}
        if self.points is not None:
            places = mapped(self.points[..., :2], matrix)
            changes["points"] = np.concatenate([places, self.points[..., 2:]], -1)
        if self.outlines is not None:
            moved = (x and x.moved(matrix, canvas) for x in self.outlines)
            changes["outlines"] = np.fromiter(moved, object)
        if self.areas is not None:
            changes["areas"] = self.areas * abs(np.linalg.det(matrix))
        return replace(self, **changes)

    def vertices(self) -> Array:
        """Return [n, 4, 2]: each box's corners once it is turned, clockwise in the picture."""
        flat = self.corners[:, [0, 2, 2, 0]] + 1j * self.corners[:, [1, 1, 3, 3]]
        if self.angles is not None:
            centres = flat.mean(1, keepdims=True)
            flat = centres + (flat - centres) * np.exp(1j * self.angles)[:, None]
        return np.stack([flat.real, flat.imag], -1)


def stacked_points(objects: list[Array]) -> Array | None:
    """Join each label's [points, 3]. One that it lacks, or that is no number, is not visible."""
    points = np.zeros((len(objects), max(map(len, objects), default=0), 3))
    for row, own in zip(points, objects, strict=True):
        row[: len(own)] = np.where(np.isfinite(own).all(1, keepdims=True), own, 0)
    return points if points.size else None
