"""Telling which form a data file or folder has, and passing it to that form's reader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxq.data.access import head_of, is_data_folder, on_disk, reading
from onnxq.data.annotations import annotator
from onnxq.data.captions import captioned_samples
from onnxq.data.clips import has_clips, list_clips
from onnxq.data.config import DataConfig
from onnxq.data.decoding import IMAGE_SUFFIXES
from onnxq.data.draw import Draw
from onnxq.data.file_tables import list_table, share_naming
from onnxq.data.folders import folder_order, list_folder
from onnxq.data.images import ImageFile, image_samples
from onnxq.data.inputs import InputSpec, takes_captions
from onnxq.data.numpy_files import read_npy, read_npz
from onnxq.data.pickles import read_pickle
from onnxq.data.samples import array_samples
from onnxq.data.sounds import sound_samples, takes_sound
from onnxq.data.stacks import Sample
from onnxq.data.tables import TABLE_SUFFIXES
from onnxq.data.text_files import JSON_SUFFIXES, read_texts
from onnxq.data.text_tables import names_text
from onnxq.data.texts import takes_text, text_samples, text_use
from onnxq.data.waveforms import SOUND_SUFFIXES
from onnxq.io.remote.urls import Location, located, shown
from onnxq.passes.core.errors import OnnxqError

_ARRAY_SUFFIXES = (".pickle", ".pkl", ".pck", ".p", ".npy", ".npz")
_FORMS = (
    "Data is a pickle, an .npz, an .npy, an image or a clip, a folder or a CSV of either, or text "
    "in a table, a .txt or a .jsonl."
)


def file_samples(
    source: Location,
    inputs: Sequence[InputSpec],
    config: DataConfig,
    reads_annotations: bool,
    draw: Draw,
) -> Iterator[Sample]:
    """Yield the samples in a file or folder."""
    where = shown(source)
    labels = located(config.labels) if reads_annotations and config.labels else None
    signals = [spec for spec in inputs if not spec.is_optional]

    def images(
        files: list[ImageFile], order: Iterator[int], *, are_classified: bool = False
    ) -> Iterator[Sample]:
        if takes_captions(signals):
            return captioned_samples(map(files.__getitem__, order), signals, config, where)
        is_annotated = labels or (reads_annotations and not are_classified)
        annotate = annotator([file.path for file in files], labels) if is_annotated else None
        return image_samples(map(files.__getitem__, order), signals, config, where, annotate)

    def refuse_labels() -> None:
        if labels:
            raise OnnxqError(f"--labels is for images, and {where} holds none. Leave it out.")

    def from_file(path: Path) -> Iterator[Sample]:
        head, suffix = head_of(path), path.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            return images([ImageFile(source)], draw.order(1))
        is_text = holds_text(path, where, signals)
        if suffix in TABLE_SUFFIXES and not is_text:
            files = list_table(path, source, inputs)
            are_classified = isinstance(files[0].label, int)
            return images(files, draw.order(len(files)), are_classified=are_classified)
        refuse_labels()
        if is_text:
            rows = read_texts(path, where, draw, text_use(signals, config), inputs)
            return text_samples(rows, signals, config, where)
        return array_samples(_read_arrays(path, head), inputs, where, draw)

    with reading(source):
        if _holds_sound(source, signals):
            refuse_labels()
            yield from sound_samples(list_clips(source, draw), signals, where)
        elif is_data_folder(source):
            files = list_folder(source, inputs)
            yield from images(files, folder_order(files, draw))
        else:
            with on_disk(source) as path:
                yield from from_file(path)


def may_be_text(file: Location) -> bool:
    return file.name.lower().endswith(TABLE_SUFFIXES + JSON_SUFFIXES)


def holds_text(file: Path, where: str, inputs: Sequence[InputSpec]) -> bool:
    """A table or a `.txt` that mostly lists images is no text, unless it has a column for that."""
    suffix = file.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return takes_text(inputs) and (
            share_naming(file, where, IMAGE_SUFFIXES) < 0.5 or names_text(file, where)
        )
    return suffix in JSON_SUFFIXES


def _holds_sound(source: Location, inputs: Sequence[InputSpec]) -> bool:
    """For another kind of model, a `file,text` table is text, and a folder has only images."""
    return source.name.lower().endswith(SOUND_SUFFIXES) or (
        takes_sound(inputs) and has_clips(source)
    )


def _read_arrays(path: Path, head: bytes) -> Any:
    if head.startswith(b"\x93NUMPY"):
        return read_npy(path)
    if head.startswith(b"PK"):
        return read_npz(path)
    if head.startswith(b"\x80") or path.suffix.lower() in _ARRAY_SUFFIXES:
        with path.open("rb") as file:
            return read_pickle(file, path.stat().st_size, str(path))
    raise OnnxqError(f"{path} is in no format that onnxq reads. {_FORMS}")
