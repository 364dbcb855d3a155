"""What a detector finds in one image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.overlap import unsuppressed
from onnxq.tasks.probe import as_rows

_SHOWN_SCORE = 0.3
# Lower, so that a box at the edge of being shown does not count as lost.
FOUND_SCORE = 0.2


@dataclass(frozen=True)
class Detections:
    candidates: Boxes
    """Before suppression, with the best first."""
    class_scores: Array | None
    """[candidates, classes], if the model gives more than the best class."""
    rows: Array
    """Where each candidate lies in `extras`."""
    extras: Mapping[str, Array]
    """By output, the values beside the boxes that have no known meaning."""
    needs_suppression: bool
    masks: Callable[[Array, Array], Array] | None = None
    """Takes rows and their corners. Masks are large, so only those that count are made."""

    def kept(self, least: float = 0) -> Array:
        """Return the numbers of the candidates with such a score that suppression leaves."""
        chosen = np.flatnonzero(self.candidates.scores >= least)
        if self.needs_suppression:
            return np.flatnonzero(unsuppressed(self.candidates.take(chosen)))
        return chosen

    @cached_property
    def found(self) -> Array:
        return self.kept(FOUND_SCORE)

    @property
    def shown(self) -> Array:
        return np.asarray(self.found[self.candidates.scores[self.found] >= _SHOWN_SCORE])

    def boxes(self, chosen: Array, corners: Array | None = None) -> Boxes:
        """Return these candidates with their masks, which end at `corners` or at their own."""
        boxes = self.candidates.take(chosen)
        corners = boxes.corners if corners is None else corners
        return replace(boxes, masks=self.masks(self.rows[chosen], corners)) if self.masks else boxes

    def scores_for(self, classes: Array) -> Array:
        """Return [classes, candidates]."""
        if self.class_scores is None:
            return np.where(classes[:, None] == self.candidates.classes, self.candidates.scores, 0)
        return np.asarray(self.class_scores[:, classes].T)

    def values(self, name: str, chosen: Array) -> Array:
        return as_rows(self.extras[name][self.rows[chosen]]).astype(np.float64)
