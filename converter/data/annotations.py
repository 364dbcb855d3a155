"""Finding the boxes or the mask that belong to each image."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, product
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.data.coco_labels import CocoLabels
from onnxq.data.decoding import Turn
from onnxq.data.masks import read_mask
from onnxq.data.placement import Placement
from onnxq.data.yolo_labels import read_yolo
from onnxq.io.reads import note_listed
from onnxq.io.remote.stores import is_there
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

logger = logging.getLogger(__name__)

Annotator = Callable[[Location, Placement, Turn], Array]
"""Returns an image's labels, as one row."""

# How many images are tried to learn the layout. Each costs a store a few requests.
_LOCAL_TRIES, _REMOTE_TRIES = 2000, 16
_YOLO, _MASK = ".txt", ".png"


@dataclass(frozen=True)
class LabelFolder:
    """Labels in a file for each image, which has the image's name."""

    folder_of: Callable[[Location], Location | None]
    suffix: str

    def file_of(self, image: Location) -> Location | None:
        if (folder := self.folder_of(image)) is None:
            return None
        stem = PurePosixPath(image.name).stem
        if isinstance(folder, Url):
            return file if is_there(file := folder.joined(stem + self.suffix)) else None
        files = (folder / (stem + suffix) for suffix in (self.suffix, self.suffix.upper()))
        return next(filter(is_there, files), None)

    def __call__(self, image: Location, placement: Placement, turn: Turn) -> Array:
        file = self.file_of(image)
        if self.suffix == _YOLO:
            return _as_row(placement.boxes(read_yolo(file)))
        if file is None:
            raise OnnxqError(
                f"{shown(image)} has no mask of its name in {shown(self.folder_of(image) or '')}. "
                "Add the PNG, or pass a table of the images that have one."
            )
        return read_mask(file, placement, turn)[None]


def annotator(images: Sequence[Location], labels: Location | None) -> Annotator | None:
    """Return the reader of `labels`, or without it of a `labels` folder beside `images`."""
    if labels is not None and labels.name.lower().endswith(".json"):
        coco = CocoLabels(labels)
        return lambda image, at, turn: _as_row(at.boxes(coco.boxes(image, at.image, turn)))
    found = _label_folder(images, labels)
    if found is None and labels is not None:
        problem = f"has no {_YOLO} or {_MASK} file with the name of an image, such as "
        problem += images[0].name
        if isinstance(labels, Path) and not labels.is_dir():
            problem = "is no folder" if labels.exists() else "does not exist"
        raise OnnxqError(
            f"--labels {shown(labels)} {problem}. Pass a folder of YOLO label files, a COCO .json "
            "file or a folder of PNG masks."
        )
    if found is not None:
        one_a_folder = {tuple(_folder_names(image)): image for image in images}
        folders = [x for x in map(found.folder_of, one_a_folder.values()) if isinstance(x, Path)]
        note_listed([file for folder in folders for file in folder.glob(f"*{found.suffix}")])
        if found.suffix == _YOLO and (absent := next(filterfalse(Path.is_dir, folders), None)):
            logger.warning("There is no %s, so its images count as having no objects.", absent)
    return found


def _label_folder(images: Sequence[Location], labels: Location | None) -> LabelFolder | None:
    """Return the first layout in which any of the first images has a file."""
    is_remote = isinstance(labels or images[0], Url)
    tried = images[: _REMOTE_TRIES if is_remote else _LOCAL_TRIES]
    if labels is None:
        # A store may refuse to say that a file is absent, and nobody asked for these.
        with suppress(OnnxqError):
            return next(_with_files([_beside_images], tried), None)
        return None
    # The labels may repeat the last folders of the images' paths.
    return next(_with_files([partial(_under, labels, n) for n in (3, 2, 1, 0)], tried), None)


def _with_files(
    layouts: Sequence[Callable[[Location], Location | None]], images: Sequence[Location]
) -> Iterator[LabelFolder]:
    for folder_of, suffix in product(layouts, (_YOLO, _MASK)):
        layout = LabelFolder(folder_of, suffix)
        if any(layout.file_of(image) not in (None, image) for image in images):
            yield layout


def _beside_images(image: Location) -> Location | None:
    names = _folder_names(image)
    for depth, name in enumerate(reversed(names)):
        if name.lower() == "images":
            twin = {"Images": "Labels", "IMAGES": "LABELS"}.get(name, "labels")
            path = "/".join([twin, *names[len(names) - depth :]])
            if isinstance(image, Url):
                return image.joined("../" * (depth + 2) + path)
            return image.absolute().parents[depth + 1] / path
    return None


def _under(labels: Location, depth: int, image: Location) -> Location:
    path = "/".join(_folder_names(image)[-depth:]) if depth else ""
    return labels.joined(path) if isinstance(labels, Url) else labels / path


def _folder_names(image: Location) -> list[str]:
    if isinstance(image, Path):
        return [*image.absolute().parts[1:-1]]
    return [unquote(name) if image.is_web else name for name in shown(image).split("/")[3:-1]]


def _as_row(boxes: Boxes) -> Array:
    return np.fromiter([boxes], object)
