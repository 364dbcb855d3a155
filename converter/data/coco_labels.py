"""Boxes from a COCO JSON file."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from onnxq.data.boxes import Boxes
from onnxq.data.decoding import Turn
from onnxq.data.placement import Size
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_MAX_BYTES = 2**30
_IMAGE = '{"id": 1, "file_name": "cat.jpg", "width": 640, "height": 480}'
_ANNOTATION = '{"image_id": 1, "category_id": 17, "bbox": [left, top, width, height]}'
# Each corner of the upright box, as a place in (x0, y0, x1, y1, 1 - x0, 1 - y0, 1 - x1, 1 - y1).
_TURNED_CORNERS = {
    Image.Transpose.TRANSPOSE: [1, 0, 3, 2],
    Image.Transpose.ROTATE_270: [7, 0, 5, 2],
    Image.Transpose.TRANSVERSE: [7, 6, 5, 4],
    Image.Transpose.ROTATE_90: [1, 6, 3, 4],
}


class CocoLabels:
    def __init__(self, file: Location) -> None:
        self._label = shown(file)
        self._images: dict[str, list[tuple[list[str], str, Size]]] = defaultdict(list)
        """The path, id and size of each image, by its last name. An unstated size is 0."""
        self._rows: dict[str, list[list[float]]] = defaultdict(list)
        images, annotations = _lists_in(file)
        for index, image in enumerate(images):
            with self._entry(f"images[{index}]", image, _IMAGE):
                parts = _parts(image["file_name"])
                size = int(image.get("width") or 0), int(image.get("height") or 0)
                self._images[parts[-1]].append((parts, _identity(image["id"]), size))
        for index, annotation in enumerate(annotations):
            with self._entry(f"annotations[{index}]", annotation, _ANNOTATION):
                self._rows[_identity(annotation["image_id"])].append(_row(annotation))

    def boxes(self, image: Location, size: Size, turn: Turn) -> Boxes:
        """Return boxes whose corners run from 0 to 1 in the upright image, which has `size`."""
        identity, stated = self._find(image)
        table = np.array(self._rows[identity], float).reshape(-1, 6)
        stated = stated if min(stated) > 0 else size
        corners: Array = table[:, :4] / (stated * 2)
        if not _is_alike(stated, size):
            if turn is None or not _is_alike(stated, (size[1], size[0])):
                raise OnnxqError(
                    f"{self._label} gives {image.name} the size {stated[0]}×{stated[1]}, but "
                    f"{shown(image)} is {size[0]}×{size[1]}. Pass the images that were labelled."
                )
            corners = np.hstack([corners, 1 - corners])[:, _TURNED_CORNERS[turn]]
        scores = np.ones(len(table), np.float32)
        return Boxes(corners, table[:, 4].astype(np.int64), scores, table[:, 5] > 0)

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
            raise OnnxqError(
                f"{self._label}: {name} is {json.dumps(entry):.200}. Expected an entry such as "
                f"{example}. Mend or remove it."
            ) from error


def _lists_in(file: Location) -> tuple[list[Any], list[Any]]:
    def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
        # Outlines are most of the file, and would be most of the memory.
        return {key.lower(): value for key, value in entry.items() if key != "segmentation"}

    try:
        content = read_bytes(file, "the labels", _MAX_BYTES)
        document = json.loads(content, object_hook=without_outline)
    except (ValueError, RecursionError) as error:
        raise OnnxqError(f"{shown(file)} is not valid JSON: {error}. Export it again.") from error
    match document:
        case {"images": list(images), "annotations": list(annotations)}:
            return images, annotations
    raise OnnxqError(
        f"{shown(file)} is not a COCO file, which has the lists images and annotations. "
        "Pass one such as instances_val2017.json."
    )


def _row(annotation: dict[str, Any]) -> list[float]:
    left, top, width, height = box = [float(number) for number in annotation["bbox"]]
    category = float(annotation["category_id"])
    if not (np.isfinite(box).all() and min(width, height) >= 0 and category.is_integer()):
        raise ValueError
    return [left, top, left + width, top + height, category, int(annotation.get("iscrowd") or 0)]


def _identity(value: Any) -> str:
    """7, "7" and pandas' 7.0 are one image."""
    return str(value).removesuffix(".0")


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _is_alike(first: Size, second: Size) -> bool:
    """Tell whether one could be the other scaled, with each side rounded to a pixel."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))
