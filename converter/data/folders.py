"""Listing a folder of samples. For images, its sub-folders are classes."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

from onnxq.data.card import known_classes
from onnxq.data.decoding import IMAGE_SUFFIXES
from onnxq.data.draw import GOLDEN_RATIO, Draw, in_turns
from onnxq.data.images import ImageFile
from onnxq.data.inputs import InputSpec
from onnxq.io.reads import note_listed
from onnxq.io.remote.listings import files_under
from onnxq.io.remote.urls import Location, Url, shown
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

_CLUTTER = (".", "__MACOSX", "@eaDir")

# The files that lie in a folder itself, and those at any depth in each of its sub-folders.
_Contents = tuple[list[Location], dict[str, list[Location]]]


def list_folder(folder: Location, inputs: Sequence[InputSpec] = ()) -> list[ImageFile]:
    """Return the images in an order whose every beginning is spread over the classes."""
    loose, subfolders = _contents(folder, IMAGE_SUFFIXES)
    classes = {name: images for name, images in subfolders.items() if images}
    if not loose and not classes:
        raise OnnxqError(
            f"{shown(folder)} has no images ({', '.join(IMAGE_SUFFIXES)}), so no samples. "
            "If it holds arrays or a table, name that file."
        )
    if loose:
        if classes:
            logger.warning(
                "%s has images such as %s outside its sub-folders, so these give no labels.",
                shown(folder),
                loose[0].name,
            )
        return [ImageFile(path) for path in _in_turns([loose, *classes.values()])]
    if len(classes) == 1 and not (only := next(iter(classes))).isdecimal():
        return list_folder(_inside(folder, only), inputs)
    if not all(map(str.isdecimal, classes)) and (empty := sorted(subfolders.keys() - classes)):
        where = shown(_inside(folder, empty[0]))
        logger.warning("%s has no images, so it is not numbered as a class.", where)
    numbers = class_numbers(classes, inputs)
    labels = {path: numbers[name] for name, images in classes.items() for path in images}
    return [ImageFile(path, labels[path]) for path in _in_turns(list(classes.values()))]


def files_in(folder: Location, suffixes: Collection[str]) -> list[Location]:
    """Return such files at any depth, sorted, with a folder's own before its sub-folders'."""
    loose, subfolders = _contents(folder, suffixes)
    return [*chain(loose, *subfolders.values())]


def folder_order(files: Sequence[ImageFile], draw: Draw) -> Iterator[int]:
    """Draw from across each class. The classes still take turns, so that a small one is seen."""
    return draw.order(len(files), [file.label for file in files])


def class_numbers(names: Collection[str], inputs: Sequence[InputSpec]) -> dict[str, int]:
    """Number classes as the model names them, or else in sorted order. Numbers stay as they are."""
    if all(name.isdecimal() for name in names):
        return {name: int(name) for name in names}
    known = known_classes(inputs[0].classes, inputs[0].model_file) if inputs else {}
    # ImageNet's names list synonyms, as in "tench, Tinca tinca". Two classes may share a name.
    pairs = {(_plain(x), n) for n, name in known.items() for x in (name, *name.split(","))}
    counts = Counter(word for word, _ in pairs)
    numbers = {word: number for word, number in pairs if counts[word] == 1}
    if all(_plain(name) in numbers for name in names):
        return {name: numbers[_plain(name)] for name in names}
    return {name: number for number, name in enumerate(sorted(set(names)))}


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _in_turns(groups: list[list[Location]]) -> list[Location]:
    # Neighbouring classes are often alike, so a turn leaps across the whole list.
    order = sorted(range(len(groups)), key=lambda index: index * GOLDEN_RATIO % 1)
    return list(in_turns(iter(groups[index]) for index in order))


def _inside(folder: Location, name: str) -> Location:
    return folder / name if isinstance(folder, Path) else folder.joined(name)


def _contents(folder: Location, suffixes: Collection[str]) -> _Contents:
    loose, subfolders = (
        _on_disk(folder, suffixes) if isinstance(folder, Path) else _in_store(folder, suffixes)
    )
    note_listed([*chain(loose, *subfolders.values())])
    return loose, subfolders


def _on_disk(folder: Path, suffixes: Collection[str]) -> _Contents:
    entries = sorted((e for e in folder.iterdir() if _is_wanted(e.name)), key=lambda e: e.name)
    loose = [entry for entry in entries if _is_sample(entry, suffixes)]
    return [*loose], {x.name: [*_samples_under(x, suffixes)] for x in entries if x.is_dir()}


def _in_store(folder: Url, suffixes: Collection[str]) -> _Contents:
    """List in the order that a disk gives, so that both calibrate on the same samples."""
    loose: list[Location] = []
    subfolders: dict[str, list[Location]] = {}
    files = map(PurePosixPath, files_under(folder))
    for file in sorted(files, key=lambda file: (file.parent.parts, file.name)):
        if len(file.parts) == 1:
            group = loose
        else:
            group = subfolders.setdefault(file.parts[0], []) if _is_wanted(file.parts[0]) else []
        if file.suffix.lower() in suffixes and all(map(_is_wanted, file.parts)):
            group.append(folder.joined(str(file)))
    return loose, subfolders


def _samples_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    paths: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(filter(_is_wanted, folders))
        paths += (Path(parent, name) for name in sorted(files) if _is_wanted(name))
    return [path for path in paths if _is_sample(path, suffixes)]


def _is_wanted(name: str) -> bool:
    return not name.startswith(_CLUTTER)


def _is_sample(path: Path, suffixes: Collection[str]) -> bool:
    return path.suffix.lower() in suffixes and path.is_file()
