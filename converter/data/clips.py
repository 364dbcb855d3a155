"""Listing clips of sound: those in a folder, one file, or those of a `file,text` table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onnxq.data.access import head_of, is_data_folder, on_disk, reading
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.file_tables import FILE_HEADERS, Listed, entries_of, share_naming
from onnxq.data.folders import files_in
from onnxq.data.stacks import BadLabel
from onnxq.data.tables import TABLE_SUFFIXES
from onnxq.data.waveforms import SOUND_FORMATS, SOUND_SUFFIXES
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

_EXAMPLE = "the header file,text and rows such as clips/1.wav,Good morning"
_AUDIO_HEADERS = ("audio", "audiofile", "audiopath", "audiofilepath")
_CLIPS = Listed(
    "clip",
    SOUND_SUFFIXES,
    (*FILE_HEADERS, *_AUDIO_HEADERS, "clip", "wav", "wavfile", "wavfilename", "wavpath"),
    ("text", "transcript", "transcription", "sentence"),
    "transcripts",
    f"Expected {_EXAMPLE}.",
)


@dataclass(frozen=True)
class Clip:
    name: str
    """Its path from the folder or the table."""
    file: Location
    """A remote clip is not fetched until it is decoded."""
    text: str | BadLabel | None
    """Its transcript, if a table gives one."""


def list_clips(file: Location, draw: Draw = IN_ORDER) -> Iterator[Clip]:
    """Return the clips, of which there is at least one. None is opened."""
    with reading(file):
        if is_data_folder(file):
            clips = _in_folder(file)
        elif _is_sound(file.name):
            clips = [Clip(file.name, file, None)]
        else:
            with on_disk(file) as table:
                clips = _in_table(table, file)
    return map(clips.__getitem__, draw.order(len(clips)))


def has_clips(file: Location) -> bool:
    with reading(file):
        if is_data_folder(file):
            return bool(files_in(file, SOUND_SUFFIXES))
        if not file.name.lower().endswith(TABLE_SUFFIXES):
            return _is_sound(file.name)
        with on_disk(file) as table:
            # Prose may mention a song, and a short table may be mostly titles.
            least = 0.25 if table.suffix.lower() == ".txt" else 0
            return table.is_file() and share_naming(table, shown(file), SOUND_SUFFIXES) > least


def _is_sound(name: str) -> bool:
    return name.lower().endswith(SOUND_SUFFIXES)


def _in_folder(folder: Location) -> list[Clip]:
    if not (files := files_in(folder, SOUND_SUFFIXES)):
        raise OnnxqError(
            f"{shown(folder)} has no clips ({SOUND_FORMATS}), so no samples. If it holds a table "
            "of them, name that file."
        )
    start = f"{shown(folder).rstrip('/')}/"
    return [Clip(shown(file).removeprefix(start), file, None) for file in files]


def _in_table(file: Path, origin: Location) -> list[Clip]:
    where = shown(origin)
    head_of(file)
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise OnnxqError(
            f"{where} holds no sound. Pass a folder of clips ({SOUND_FORMATS}), or a .csv with "
            f"{_EXAMPLE}."
        )
    entries, fault = entries_of(file, origin, _CLIPS)
    blank = [entry.line for entry in entries if not entry.label]
    if len(blank) == len(entries):
        return [Clip(entry.name, entry.file, fault) for entry in entries]
    if blank:
        logger.warning(
            "%s, line %d: the text is blank, which is taken to mean that nothing is said.",
            where,
            blank[0],
        )
    return [Clip(entry.name, entry.file, entry.label) for entry in entries]
