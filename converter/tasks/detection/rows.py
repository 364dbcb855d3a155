"""A detector's outputs as a row for each box, and what the values of its columns show."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxq.passes.core.graph import Array, is_array
from onnxq.tasks.probe import Probe, Run

# Boxes that are shares of the image overhang it a little.
_LARGEST_SHARE = 4.0
MOST = 0.95


@dataclass(frozen=True)
class Rows:
    """The first axes of each are [images, rows], or [rows] for a list over the whole batch."""

    boxes: Array
    scores: Array
    """A column for each class, or one beside `classes`."""
    rest: Array | None = None
    """The other columns of the table."""
    classes: Array | None = None
    images: Array | None = None
    """The image that each row of a list belongs to."""


@dataclass(frozen=True)
class Layout:
    reads: tuple[str, ...]
    rows: Callable[[Run], Rows]
    has_corners: bool = False
    """Whether a box is two corners, and not a centre and a size."""
    needs_suppression: bool = True


def image_size(run: Run) -> tuple[int, int]:
    """Return the height and the width."""
    assert run.image_shape is not None
    return run.image_shape[1:]


def image_count(run: Run) -> int:
    """A complete feed is one sample, but may hold several images."""
    images = max((x for x in run.batch.feed.values() if isinstance(x, np.ndarray)), key=np.size)
    return len(run.batch.real_rows(images)) if images.ndim == 4 else 1


def numbers(probe: Probe) -> list[str]:
    return [name for name, x in probe.first.outputs.items() if is_array(x, "fiub")]


def ultralytics_columns(probe: Probe) -> int | None:
    """Return how many columns follow the box and its scores, if Ultralytics' metadata tells."""
    maps = [x.shape[1] for x in probe.floats.values() if x.ndim == 4]
    columns = {"detect": 0, "obb": 1, "segment": next(iter(maps), None)}
    if shape := point_shape(probe):
        columns["pose"] = math.prod(shape)
    return columns.get(probe.card.metadata.get("task", ""))


def point_shape(probe: Probe) -> tuple[int, int] | None:
    match probe.card.literal("kpt_shape"):
        case [int(count), int(depth)] if count > 0 and depth in (2, 3):
            return count, depth
    return None


def in_pixels(coordinates: Array) -> bool:
    finite = coordinates[np.isfinite(coordinates)]
    return not finite.size or bool(np.quantile(finite, MOST) > _LARGEST_SHARE)


def are_corners(boxes: Array) -> bool:
    boxes = boxes.reshape(-1, 4)
    return not boxes.size or bool(np.mean(boxes[:, 2:] >= boxes[:, :2]) > MOST)


def are_whole(values: Array) -> bool:
    """A quantized file gives 1.998 for 2, but always the same 1.998."""
    seen = np.unique(values.astype(np.float64).round(4))
    return bool((abs(seen - seen.round()) < 0.05).all() and (np.diff(seen) > 0.5).all())


def is_ranked(scores: list[Array]) -> bool:
    """Tell whether each image's rows come best first, and too many do for that to be chance."""
    steps = np.concatenate([np.diff(x.astype(np.float32)).ravel() for x in scores])
    return bool((steps <= 0).all() and (steps < 0).sum() >= 8)
