"""The boxes in one image: a detector's answer, or its labels."""

from dataclasses import dataclass, field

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
    layouts: dict[str, "Boxes"] = field(default_factory=dict)
    """Every way to read a label file whose layout is open. These boxes are the first."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Why the file cannot have each of the other layouts."""

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, chosen: Array) -> "Boxes":
        crowds = None if self.crowds is None else self.crowds[chosen]
        return Boxes(self.corners[chosen], self.classes[chosen], self.scores[chosen], crowds)
