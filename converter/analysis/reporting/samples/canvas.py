"""Drawing over a picture, with badges that do not hide each other."""

import numpy as np

from onnxq.analysis.reporting.samples.contrast import Answer, Badge, Line, Shape
from onnxq.passes.core.graph import Array

# All in hundredths of the picture's width.
BADGE_SIZE = 11, 7
_WIDTH, _ARM = 100, 0.8
_FARTHEST = 1000


class Canvas:
    """Takes places as x and y in the pixels of a picture of this size."""

    def __init__(self, width: float, height: float) -> None:
        self._scale, self._height = _WIDTH / width, _WIDTH * height / width
        self._shapes, self._badges = list[Shape](), list[Badge]()
        room = np.array([_WIDTH, min(self._height, _FARTHEST)]) - BADGE_SIZE
        self._free = np.indices(np.maximum(room + 1, 0).astype(int)).reshape(2, -1).T

    def outline(self, kind: str, vertices: Array, title: str) -> None:
        path = "L".join(f"{x:g} {y:g}" for x, y in self._scaled(vertices))
        self._shapes.append(Shape(kind, f"M{path}Z", title))

    def points(self, places: Array, earlier: Array | None = None) -> None:
        """NaN is a point that is not seen. One that has left its `earlier` place leaves a cross."""
        is_seen, new = ~np.isnan(places).any(1), self._scaled(places)
        if earlier is not None:
            was_seen, old = ~np.isnan(earlier).any(1), self._scaled(earlier)
            has_left = was_seen & (~is_seen | (np.hypot(*(new - old).T) > _ARM))
            cross = f"l{2 * _ARM} {2 * _ARM}m0 {-2 * _ARM}l{-2 * _ARM} {2 * _ARM}"
            moves = np.hstack([old, new])[has_left & is_seen]
            self._add("move", ["M{:g} {:g}L{:g} {:g}".format(*x) for x in moves])
            self._add("cross", [f"M{x:g} {y:g}{cross}" for x, y in old[has_left] - _ARM])
        self._add("point", [f"M{x:g} {y:g}h0" for x, y in new[is_seen]])

    def badge(self, kind: str, text: str, place: Array) -> None:
        """Put it just above `place`, or on the nearest free spot. A full picture takes no more."""
        if not len(self._free):
            return
        x, y = self._scaled(place).clip(0, [_WIDTH, self._height]).tolist()
        spot = self._free[np.hypot(*(self._free - [x, y - BADGE_SIZE[1]]).T).argmin()]
        self._free = self._free[(np.abs(self._free - spot) > BADGE_SIZE).any(1)]
        self._badges.append(Badge(kind, text, int(spot[0]), int(spot[1]), (x, y)))

    def answer(self, lines: list[Line], mask: str | None = None) -> Answer:
        return Answer(lines, self._shapes, self._badges, mask)

    def _add(self, kind: str, paths: list[str]) -> None:
        if paths:
            self._shapes.append(Shape(kind, "".join(paths)))

    def _scaled(self, places: Array) -> Array:
        scaled = np.nan_to_num(places.astype(np.float64) * self._scale)
        return np.asarray(scaled.clip(-_FARTHEST, _FARTHEST).round(1))
