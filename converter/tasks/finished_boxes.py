"""Finding the corners, classes and scores among a detector's outputs after suppression."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.probe import Outputs, is_unit

Part = tuple[str, int | slice | None]
"""An output, and its columns if it holds several things."""

# By a table's width: where its corners, its score and its class are.
_COLUMNS = {4: (0, None, None), 5: (0, 4, None), 6: (0, 4, 5), 7: (1, 6, 5)}


@dataclass(frozen=True)
class Parts:
    corners: Part
    classes: Part | None
    scores: Part

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple({part[0]: 0 for part in (self.corners, self.classes, self.scores) if part})

    def of(self, outputs: Outputs) -> tuple[Array, Array, Array]:
        corners, scores = _take(outputs, self.corners), _take(outputs, self.scores)
        return corners, _take(outputs, self.classes) if self.classes else scores * 0, scores


def finished_parts(outputs: dict[str, Array]) -> Iterator[Parts]:
    for name, table in outputs.items():
        if table.dtype.kind != "f" or table.ndim not in (2, 3) or table.shape[-1] not in _COLUMNS:
            continue
        start, score, kind = _COLUMNS[table.shape[-1]]
        beside: list[Part] = [(n, None) for n, x in outputs.items() if x.shape == table.shape[:-1]]
        scores = [
            x for x in ([(name, score)] if score else beside) if _are_scores(_take(outputs, x))
        ]
        # Of a model with one class, the classes pass for scores too.
        scores.sort(key=lambda part: _are_whole(_take(outputs, part)))
        others = [(name, kind)] if kind else [x for x in beside if x not in scores[:1]]
        classes = next((x for x in others if _are_whole(_take(outputs, x))), None)
        corners = table[..., start : start + 4]
        are_corners = (corners[..., 2:] >= corners[..., :2]).all()
        # A lone table must prove itself by its classes.
        if scores and (classes or (not score and are_corners and table.shape[-2] != 1)):
            yield Parts((name, slice(start, start + 4)), classes, scores[0])


def _take(outputs: Outputs, part: Part) -> Array:
    name, columns = part
    return np.asarray(outputs[name] if columns is None else outputs[name][..., columns])


def _are_scores(values: Array) -> bool:
    return values.dtype.kind == "f" and is_unit(values)


def _are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())
