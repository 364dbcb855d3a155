"""Boxes, outlines and key points from a COCO JSON file."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from onnxq.data.boxes import Boxes, stacked_points
from onnxq.data.decoding import Turn
from onnxq.data.outlines import Outline
from onnxq.data.placement import MAX_PIXELS, Size, turning
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_MAX_BYTES = 2**30
_IMAGE = '{"id": 1, "file_name": "cat.jpg", "width": 640, "height": 480}'
_ANNOTATION = '{"image_id": 1, "category_id": 17, "bbox": [left, top, width, height]}'


class _Object(NamedTuple):
    row: list[float]
    """The corners, the class, whether it is a crowd, and the area."""
    points: Array
    segmentation: list[Array] | dict[str, Any]


class CocoLabels:
    def __init__(self, file: Location) -> None:
        self._label = shown(file)
        self._images: dict[str, list[tuple[list[str], str, Size]]] = defaultdict(list)
        """The path, id and size of each image, by its last name. An unstated size is 0."""
        self._objects: dict[str, list[_Object]] = defaultdict(list)
        images, annotations = _lists_in(file)
        for index, image in enumerate(images):
            with self._entry(f"images[{index}]", image, _IMAGE):
                parts = _parts(image["file_name"])
                size = int(image.get("width") or 0), int(image.get("height") or 0)
                self._images[parts[-1]].append((parts, _identity(image["id"]), size))
        for index, annotation in enumerate(annotations):
            with self._entry(f"annotations[{index}]", annotation, _ANNOTATION):
                self._objects[_identity(annotation["image_id"])].append(_object(annotation))

    def boxes(self, image: Location, size: Size, turn: Turn) -> Boxes:
        """Return boxes whose corners run from 0 to 1 in the upright image, which has `size`."""
        identity, stated = self._find(image)
        stated = stated if min(stated) > 0 else size
        is_upright = _is_alike(stated, size)
        if not (is_upright or (turn is not None and _is_alike(stated, (size[1], size[0])))):
            raise OnnxqError(
                f"{self._label} gives {image.name} the size {stated[0]}×{stated[1]}, but "
                f"{shown(image)} is {size[0]}×{size[1]}. Pass the images that were labelled."
            )
        objects, to_shares = self._objects[identity], np.diag([1 / stated[0], 1 / stated[1], 1])
        table = np.array([x.row for x in objects], float).reshape(-1, 7)
        boxes = Boxes(
            table[:, :4],
            table[:, 4].astype(np.int64),
            np.ones(len(table), np.float32),
            crowds=table[:, 5] > 0,
            points=stacked_points([x.points for x in objects]),
            areas=table[:, 6],
        ).moved(to_shares)
        outlines = np.fromiter((_outline(x.segmentation, stated) for x in objects), object)
        return replace(boxes, outlines=outlines).moved(turning(None if is_upright else turn))

    def _find(self, image: Location) -> tuple[str, Size]:
        parts = _parts(unquote(shown(image)) if isinstance(image, Url) else str(image.absolute()))
        found = self._images.get(parts[-1], [])
        if len(found) > 1:
            found = [entry for entry in found if entry[0] == parts[-len(entry[0]) :]]
        if len(found) != 1:
            raise OnnxqError(
                f"{self._label} has {len(found) or 'no'} entries for {shown(image)}, and needs one "
                "in its images. Check that --labels belongs to this data, or pass a table of the "
                "labelled images."
            )
        return found[0][1:]

    @contextmanager
    def _entry(self, name: str, entry: Any, example: str) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            text = json.dumps(entry, default=np.ndarray.tolist)
            raise OnnxqError(
                f"{self._label}: {name} is {text:.200}. Expected an entry such as {example}. "
                "Mend or remove it."
            ) from error


def _lists_in(file: Location) -> tuple[list[Any], list[Any]]:
    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        entry = {key.lower(): value for key, value in entry.items()}
        # Polygons are most of the file, and as lists they would be most of the memory.
        if "segmentation" in entry:
            entry["segmentation"] = _segmentation(entry["segmentation"])
        return entry

    try:
        content = read_bytes(file, "the labels", _MAX_BYTES)
        document = json.loads(content, object_hook=compact)
    except (ValueError, RecursionError) as error:
        raise OnnxqError(f"{shown(file)} is not valid JSON: {error}. Export it again.") from error
    match document:
        case {"images": list(images), "annotations": list(annotations)}:
            return images, annotations
    raise OnnxqError(
        f"{shown(file)} is not a COCO file, which has the lists images and annotations. "
        "Pass one such as instances_val2017.json."
    )


def _object(annotation: dict[str, Any]) -> _Object:
    left, top, width, height = box = [float(number) for number in annotation["bbox"]]
    category = float(annotation["category_id"])
    if not (np.isfinite(box).all() and min(width, height) >= 0 and category.is_integer()):
        raise ValueError
    is_crowd = int(annotation.get("iscrowd") or 0)
    row = [left, top, left + width, top + height, category, is_crowd, width * height]
    points = np.zeros((0, 3))
    # Only a pose model needs these, so a tool's own form of them stops no other.
    with suppress(TypeError, ValueError):
        points = np.array(annotation.get("keypoints") or [], float).reshape(-1, 3)
        row[-1] = float(annotation.get("area") or row[-1])
    return _Object(row, points, annotation.get("segmentation", []))


def _segmentation(stored: Any) -> list[Array] | dict[str, Any]:
    """Return the runs or the polygons. Tools that draw only boxes may leave anything here."""
    match stored:
        case {"size": [int(height), int(width)], "counts": str() | list()}:
            return dict(stored) if min(height, width) > 0 and height * width <= MAX_PIXELS else []
        case [first, *_]:
            with suppress(TypeError, ValueError):
                lists = stored if isinstance(first, list) else [stored]
                polygons = (np.array(x, np.float32).reshape(-1, 2) for x in lists)
                return [x for x in polygons if len(x) > 2 and np.isfinite(x).all()]
    return []


def _outline(segmentation: list[Array] | dict[str, Any], size: Size) -> Outline | None:
    if isinstance(segmentation, dict):
        return Outline(runs=segmentation)
    return Outline(tuple(x / size for x in segmentation)) if segmentation else None


def _identity(value: Any) -> str:
    """7, "7" and pandas' 7.0 are one image."""
    return str(value).removesuffix(".0")


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _is_alike(first: Size, second: Size) -> bool:
    """Tell whether one could be the other scaled, with each side rounded to a pixel."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))
