"""Which of the values beside a detector's boxes are key points, angles and masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.detections import Detections
from onnxq.tasks.detection.rows import Layout, image_size, point_shape
from onnxq.tasks.probe import Probe, Run, as_rows, is_unit

_FEWEST_PROTOTYPES, _SMALLEST_MASK = 4, 7
# Mask R-CNN's masks have one of these sides while they cover only their box.
_BOX_MASK_SIDES = (14, 28, 56)
_BOX_MASK_STRIDE = 2


@dataclass(frozen=True)
class Parts:
    """Each part names the output whose extras hold it."""

    angles: str = ""
    points: str = ""
    point_shape: tuple[int, int] = (0, 0)
    """How many points begin those extras, and how many numbers each has."""
    masks: str = ""
    prototypes: tuple[str, int] = ("", 0)
    """The maps that `masks` holds coefficients for, and the axis that counts them."""
    mask_level: float = 0

    @classmethod
    def of(cls, probe: Probe, best: Sequence[Detections], layout: Layout) -> Self:
        """`best` has the surest few rows of each image."""
        parts, task = cls(), probe.card.metadata.get("task")
        corners = np.concatenate([x.candidates.corners for x in best])
        for name, first in best[0].extras.items():
            sides = [side for side in first.shape[1:] if side != 1]
            if len(sides) == 2 and min(sides) >= _SMALLEST_MASK:
                if not parts.masks:
                    parts = replace(parts, masks=name, mask_level=0.5 * probe.is_unit(name))
                continue
            values = np.concatenate([x.values(name, np.arange(len(x.rows))) for x in best])
            is_told, width = name == layout.reads[0], values.shape[1]
            if not parts.masks and (prototypes := _prototypes(probe, width, best[0])):
                parts = replace(parts, masks=name, prototypes=prototypes)
            elif width == 1 and is_told and not layout.has_corners:
                is_angle = task == "obb" or (abs(values) < 1.01 * np.pi).all()
                parts = replace(parts, angles=name * bool(is_angle))
            elif not parts.points:
                told = point_shape(probe)
                shape = told if told and np.prod(told) == width else _points(probe, values, corners)
                parts = replace(parts, points=name, point_shape=shape) if shape[0] else parts
        return parts

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(filter(None, self.prototypes[:1]))

    def added(self, found: Detections, run: Run, image: int, scale: Array) -> Detections:
        """Move the parts from the extras to the boxes."""
        extras, boxes, masks = dict(found.extras), found.candidates, None
        if self.angles:
            boxes = replace(boxes, angles=extras.pop(self.angles)[found.rows, 0])
        if self.points:
            table, (count, depth) = as_rows(extras.pop(self.points)), self.point_shape
            points = np.ones((len(boxes), count, 3), np.float32)
            points[..., :depth] = table[found.rows, : count * depth].reshape(-1, count, depth)
            boxes = replace(boxes, points=points * np.append(scale, 1))
            if table.shape[1] > count * depth:
                extras[self.points] = table[:, count * depth :]
        if self.reads:
            name, axis = self.prototypes
            maps = np.moveaxis(run.outputs[name], axis, 1)[image]
            masks = partial(_mixed_masks, extras.pop(self.masks), maps, image_size(run))
        elif self.masks:
            masks = partial(_own_masks, extras.pop(self.masks), self.mask_level, image_size(run))
        return replace(found, candidates=boxes, extras=extras, masks=masks)


def _prototypes(probe: Probe, width: int, found: Detections) -> tuple[str, int] | None:
    maps = {name: x for name, x in probe.floats.items() if x.ndim == 4 and name not in found.extras}
    fitting = ((name, axis) for axis in (1, 3) for name in maps if maps[name].shape[axis] == width)
    return next(fitting, None) if width >= _FEWEST_PROTOTYPES else None


def _points(probe: Probe, values: Array, corners: Array) -> tuple[int, int]:
    """Return the longest run of columns that follow their boxes around the image."""
    if not len(values):
        return 0, 0
    places = values.T[:, :, None] * (
        image_size(probe.first)[::-1] if abs(values).max() < 2 else np.ones(2)
    )
    centres, size = (corners[:, :2] + corners[:, 2:]) / 2, np.mean(corners[:, 2:] - corners[:, :2])
    # A column of small numbers is as far from the centres as the origin is.
    follows = abs(places - centres).mean(1) < np.minimum(2 * size, 0.9 * abs(centres).mean(0))

    def run_of(depth: int) -> tuple[int, int]:
        are_points = (
            follows[x, 0] and follows[x + 1, 1] and is_unit(values[:, x + 2 : x + depth])
            for x in range(0, len(follows) - depth + 1, depth)
        )
        return [*are_points, False].index(False), depth

    return max(run_of(3), run_of(2), key=lambda shape: shape[0] * shape[1])


def _mixed_masks(
    weights: Array, prototypes: Array, size: tuple[int, int], rows: Array, corners: Array
) -> Array:
    """As in YOLACT and Ultralytics, a mask is a sum of the prototypes, cut off at its box."""
    masks = np.tensordot(as_rows(weights[rows]), prototypes, 1) > 0
    down, across = _places_in_boxes(corners, size, masks.shape[1:], 0)
    return np.asarray(masks & _inside(down)[:, :, None] & _inside(across)[:, None])


def _own_masks(
    maps: Array, level: float, size: tuple[int, int], rows: Array, corners: Array
) -> Array:
    sides = tuple(side for side in maps.shape[1:] if side != 1)
    masks = (maps[rows] > level).reshape(len(rows), *sides)
    if not level or sides == size or sides not in ((x, x) for x in _BOX_MASK_SIDES):
        return np.asarray(masks)
    grid = [side // _BOX_MASK_STRIDE for side in size]
    down, across = _places_in_boxes(corners, size, grid, 0.5)
    y, x = (np.nan_to_num(z * sides[0]).clip(0, sides[0] - 1).astype(int) for z in (down, across))
    pasted = masks[np.arange(len(rows))[:, None, None], y[:, :, None], x[:, None]]
    return np.asarray(pasted & _inside(down)[:, :, None] & _inside(across)[:, None])


def _places_in_boxes(
    corners: Array, size: tuple[int, int], grid: Sequence[int], offset: float
) -> list[Array]:
    """Return how far through each box the rows of a grid lie, and then its columns."""
    starts, ends = corners.T[[1, 0], :, None], corners.T[[3, 2], :, None]
    return [
        ((np.arange(cells) + offset) * side / cells - start) / np.maximum(end - start, 1e-9)
        for cells, side, start, end in zip(grid, size, starts, ends, strict=True)
    ]


def _inside(places: Array) -> Array:
    return np.asarray((places >= 0) & (places < 1))
