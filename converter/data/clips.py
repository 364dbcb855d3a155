"""Listing clips of sound: those in a folder, one file, or those of a `file,text` table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from onnxq.data.access import head_of, is_data_folder, on_disk, reading
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.folders import files_in
from onnxq.data.tables import TABLE_SUFFIXES, Row, listed_file, share_naming
from onnxq.data.text_tables import TextTable, readings
from onnxq.data.waveforms import SOUND_FORMATS, SOUND_SUFFIXES
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

_FILE_HEADERS = (
    *("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "audiofilepath"),
    *("clip", "wav", "wavfile", "wavfilename", "wavpath"),
)
_TEXT_HEADERS = ("text", "transcript", "transcription", "sentence")
_EXAMPLE = "the header file,text and rows such as clips/1.wav,Good morning"


@dataclass(frozen=True)
class Clip:
    name: str
    """Its path from the folder or the table."""
    file: Location
    """A remote clip is not fetched until it is decoded."""
    text: str | None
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
            return table.is_file() and share_naming(table, SOUND_SUFFIXES) > least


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
    table = _table(file, where)
    if not (rows := [*table.rows(IN_ORDER)]):
        raise OnnxqError(f"{where} has a header but no samples. Expected {_EXAMPLE}.")
    column = table.column(_FILE_HEADERS) or 0
    return [
        Clip(shown(row.cell(column)), listed_file(row, column, origin, "clip"), text)
        for row, text in zip(rows, _transcripts(table, rows), strict=True)
    ]


def _table(file: Path, where: str) -> TextTable:
    """Take the row above the clips that names the most columns, or else do without one."""
    above: list[list[TextTable]] = []
    listing: list[TextTable] = []
    for tables in readings(file, where):
        if listing := [table for table in tables if any(map(_names_clip, table.top.cells))]:
            break
        above.append(tables)

    def plausibility(table: TextTable) -> tuple[int, int, int]:
        # A note such as `Path,D:/clips` can pass for a header, so the lowest wins a tie.
        known = {*_FILE_HEADERS, *_TEXT_HEADERS}.intersection(table.top.headers)
        return len(known), table.top.line, len(table.top.cells)

    if headed := [x for x in chain(*above) if not set(x.top.headers).isdisjoint(_FILE_HEADERS)]:
        return max(headed, key=plausibility)
    if not listing:
        raise OnnxqError(f"{where} lists no clips, so no samples. Expected {_EXAMPLE}.")
    return _with_made_up_header(max(listing, key=lambda table: len(table.top.filled) > 1))


def _names_clip(cell: str) -> bool:
    return _is_sound(shown(cell.strip('"')))


def _with_made_up_header(table: TextTable) -> TextTable:
    """`table` starts at its first clip, and the only other column is taken for the text."""
    under = replace(table, top=Row(table.top.line - 1, []))
    first = next(under.cells(IN_ORDER))
    names = ["file" if _names_clip(cell) else cell and "text" for cell in first.cells]
    if names.count("file") != 1 or names.count("text") > 1:
        raise OnnxqError(
            f"{table.where}, line {first.line}: any of {len(first.filled) - 1} columns could be "
            "the text. Add a header that names the columns file and text."
        )
    return replace(table, top=Row(under.top.line, names))


def _transcripts(table: TextTable, rows: list[Row]) -> list[str | None]:
    column, header = table.column(_TEXT_HEADERS), table.header
    if column is None or not any(row.cell(column) for row in rows):
        if len({*header.filled} - header.index_columns) > 1:
            logger.warning(
                "%s has nothing in a column named text, so its clips have no transcripts.",
                table.where,
            )
        return [None] * len(rows)
    if blank := next((row for row in rows if not row.cell(column)), None):
        logger.warning(
            "%s, line %d: the text is blank, which is taken to mean that nothing is said.",
            table.where,
            blank.line,
        )
    return [row.cell(column) for row in rows]
