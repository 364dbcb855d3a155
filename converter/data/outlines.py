"""The shape of a labelled object: polygons, or a mask in COCO's run-length encoding."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

# Polygons are drawn on a square of this side, whatever the size of their image.
_DRAWN_SIDE = 1024


@dataclass(frozen=True)
class Outline:
    """It stays as it was stored, and `matrix` follows its image to the model's input."""

    polygons: tuple[Array, ...] = ()
    """Each is [points, 2], in shares of the image."""
    runs: dict[str, Any] | None = None
    matrix: Array = field(default_factory=lambda: np.eye(3))
    canvas: tuple[int, int] = (1, 1)
    """The width and the height of the model's input."""

    def moved(self, matrix: Array, canvas: tuple[int, int]) -> "Outline":
        return replace(self, matrix=matrix @ self.matrix, canvas=canvas)

    def mask(self, height: int, width: int) -> Array:
        """Return flags that cover the model's input."""
        stored = self._stored()
        centres = np.stack(np.meshgrid(range(width), range(height)), -1) + 0.5
        shares = mapped(centres * self.canvas / (width, height), np.linalg.inv(self.matrix))
        x, y = np.moveaxis(shares.clip(0, 1 - 1e-9) * stored.shape[::-1], -1, 0).astype(int)
        return np.asarray((stored[y, x] > 0) & ((shares >= 0) & (shares < 1)).all(-1))

    def rectangle(self) -> list[float]:
        """Return the corners and the angle of the smallest box that lies along a side of it."""
        points = mapped(np.concatenate(self.polygons), self.matrix) @ [1, 1j]
        angles = np.angle(np.roll(points, -1) - points)
        turned = points * np.exp(-1j * angles)[:, None]
        low, high = (f(turned.real, 1) + 1j * f(turned.imag, 1) for f in (np.min, np.max))
        best = np.argmin((high - low).real * (high - low).imag)
        centre, half = (low + high)[best] / 2 * np.exp(1j * angles[best]), (high - low)[best] / 2
        return [
            *(x for z in (centre - half, centre + half) for x in (z.real, z.imag)),
            angles[best],
        ]

    def _stored(self) -> Array:
        from pycocotools import mask

        runs = self.runs
        try:
            if runs is None:
                drawn = [(x.clip(-1, 2) * _DRAWN_SIDE).ravel().tolist() for x in self.polygons]
                runs = mask.merge(mask.frPyObjects(drawn, _DRAWN_SIDE, _DRAWN_SIDE))
            elif isinstance(runs["counts"], list):
                runs = mask.frPyObjects(runs, *runs["size"])
            return np.asarray(mask.decode(runs))
        except (ValueError, TypeError, OverflowError) as error:
            raise OnnxqError(
                f"The labels' segmentation {self.runs!r:.80} is no valid run-length encoding. "
                "Export the labels again."
            ) from error


def mapped(points: Array, matrix: Array) -> Array:
    """Apply an affine matrix to the x and y along the last axis."""
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])
