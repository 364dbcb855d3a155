"""Tables that list files: images with their labels, or clips with their transcripts."""

import logging
import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import fmean

from onnxq.data.class_labels import LABEL_HEADERS, ClassLabels
from onnxq.data.decoding import IMAGE_SUFFIXES
from onnxq.data.images import ImageFile
from onnxq.data.inputs import InputSpec, takes_captions
from onnxq.data.stacks import BadLabel
from onnxq.data.tables import SEPARATORS, Row, Table, first_lines, separator_of, split
from onnxq.io.reads import note_listed
from onnxq.io.remote.urls import Location, Url, is_url, named_in, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

logger = logging.getLogger(__name__)

FILE_HEADERS = ("file", "filename", "filepath", "path")


@dataclass(frozen=True)
class Listed:
    """What a table lists."""

    noun: str
    suffixes: tuple[str, ...]
    file_headers: tuple[str, ...]
    label_headers: tuple[str, ...]
    labels_noun: str
    hint: str


@dataclass(frozen=True)
class Entry:
    line: int
    name: str
    file: Location
    label: str


_IMAGES = Listed(
    "image",
    IMAGE_SUFFIXES,
    (*FILE_HEADERS, "image", "imagepath", "imagefile"),
    LABEL_HEADERS,
    "labels",
    "Expected the header file,label and rows such as cat.jpg,281. Text needs a model that takes "
    "input_ids. Save numbers as an .npz of {input name: array}.",
)
_CAPTIONED = replace(
    _IMAGES,
    label_headers=("text", "caption", "sentence"),
    labels_noun="captions",
    hint="Expected the header file,text and rows such as cat.jpg,A cat on a sofa.",
)


def list_table(file: Path, origin: Location, inputs: Sequence[InputSpec] = ()) -> list[ImageFile]:
    """Return the images that a table lists, in its order. `file` is `origin`, or a copy of it."""
    if takes_captions(inputs):
        entries, fault = entries_of(file, origin, _CAPTIONED)
        if fault:
            raise OnnxqError(fault.message)
        return [ImageFile(x.file, caption=x.label) for x in entries]
    entries, fault = entries_of(file, origin, _IMAGES)
    classes = ClassLabels({entry.label for entry in entries}, shown(origin), inputs)
    labels = [None if classes.is_empty else classes.number(x.label, x.line) for x in entries]
    # Every image has the first fault, so that scoring stops at once.
    fault = fault or next((label for label in labels if isinstance(label, BadLabel)), None)
    return [ImageFile(x.file, fault or label) for x, label in zip(entries, labels, strict=True)]


def entries_of(file: Path, origin: Location, listed: Listed) -> tuple[list[Entry], BadLabel | None]:
    """Also return what is wrong with the column of labels. Without one, they are blank."""
    table = _table(file, shown(origin), listed)
    if not (rows := [*table.rows()]):
        raise OnnxqError(f"{table.where} has a header but no samples. {listed.hint}")
    if (column := table.header.column(listed.file_headers, table.where)) is None:
        column = next(iter(_file_columns(rows[0], listed)), 0)
    files = [_listed_file(row, column, origin, listed) for row in rows]
    note_listed(files)
    try:
        labels, fault = _labels(table, rows, column, listed), None
    except OnnxqError as error:
        labels, fault = [""] * len(rows), BadLabel(str(error))
    each = zip(rows, files, labels, strict=True)
    return [Entry(x.line, shown(x.cell(column)), file, label) for x, file, label in each], fault


def share_naming(file: Path, where: str, suffixes: Collection[str]) -> float:
    """Return the share of the first rows that name such a file, without reading the rest."""
    return fmean([_names(x, suffixes, r"\W|$") for x in first_lines(file, where).values()] or [0])


def _names(text: str, suffixes: Collection[str], end: str = "$") -> bool:
    """Tell whether a file's name, or its URL, ends at `end`."""
    name = rf"""({"|".join(map(re.escape, suffixes))})(\?[^\s,"]{{0,4096}})?"? *({end})"""
    return re.search(name, text, re.IGNORECASE) is not None


def _file_columns(row: Row, listed: Listed) -> list[int]:
    return [column for column in row.filled if _names(row.cell(column), listed.suffixes)]


def _table(file: Path, where: str, listed: Listed) -> Table:
    """The header is the lowest row above the files that names their column, or else the last."""
    lines = first_lines(file, where)
    ends = f"[{SEPARATORS}]|$", " "
    found = ({n: x for n, x in lines.items() if _names(x, listed.suffixes, end)} for end in ends)
    listing = next(filter(None, found), dict[int, str]())
    start = min(listing, default=0)
    above = {n: line for n, line in lines.items() if n < start or not listing}
    # Names have spaces too, so those separate cells only where nothing else can be meant.
    known = {*listed.file_headers, *listed.label_headers}
    is_spaced = any(len(known & {*split(0, x, " ").headers}) > 1 for x in above.values()) or (
        listing and not _file_columns(split(start, lines[start], ","), listed)
    )
    separator = separator_of(*listing.values()) or separator_of(listing.get(start, ""))
    if separator:  # Each label may hold a rarer one, as in `a.jpg,cat|dog`.
        cuts = (separator, *SEPARATORS)
        fitting = (x for x in cuts if _file_columns(split(start, lines[start], x), listed))
        separator = next(fitting, separator)
    separator = separator or (" " if is_spaced else ",")
    for number, line in reversed(above.items()):
        top = split(number, line, own := separator_of(line) or separator)
        if not {*top.headers}.isdisjoint(listed.file_headers):
            return Table(file, where, top, own, is_strict=False)
    if not listing:
        raise OnnxqError(f"{where} lists no {listed.noun}s, so no samples. {listed.hint}")
    last = max(above, default=0)
    top = split(last, above.get(last, ""), separator)
    return Table(file, where, top, separator, is_strict=False)


def _labels(table: Table, rows: list[Row], file_column: int, listed: Listed) -> list[str]:
    header, name = table.header, listed.label_headers[0]
    column = header.column(listed.label_headers, table.where)
    is_named = not {*header.headers}.isdisjoint(listed.file_headers)
    if not is_named and column in (None, file_column):
        columns = _data_columns(table, rows, file_column)
        column = next(iter(columns), None)
        if len(columns) > 1:
            raise OnnxqError(
                f"{table.where}, line {rows[0].line}: any of {len(columns)} columns could be "
                f"the {name}. Add a header that names the columns file and {name}."
            )
    labels = ["" if column is None else row.cell(column) for row in rows]
    if any(labels):
        for row in rows:
            table.check_width(row, header if is_named else rows[0])
    elif is_named and len({*header.filled} - header.index_columns) > 1:
        logger.warning(
            "%s has nothing in a column named %s, so its %ss have no %s.",
            *(table.where, name, listed.noun, listed.labels_noun),
        )
    return labels


def _data_columns(table: Table, rows: list[Row], file_column: int) -> list[int]:
    """Return those that hold neither files nor row names. The header may be a title, or empty."""
    header = table.header
    is_header = bool(header.cell(file_column))
    names = {file_column, *(header.index_columns if is_header else ())}
    columns = [column for column in rows[0].filled if column not in names]
    # After the file, a column with a name or in a table with no header is the label as usual.
    doubted = (c for c in columns if c < file_column or (is_header and not header.cell(c)))
    counts = [[str(number + first) for number in range(len(rows))] for first in (0, 1)]
    counting = {c for c in doubted if len(rows) > 1 and [row.cell(c) for row in rows] in counts}
    if counting:
        logger.warning(
            "%s has a column that counts its rows, which is not taken for labels. If it holds "
            "classes, give it the header label.",
            table.where,
        )
    return [column for column in columns if column not in counting]


def _listed_file(row: Row, column: int, table: Location, listed: Listed) -> Location:
    if any("\n" in x and _names(x, listed.suffixes, f"[{SEPARATORS}\n]|$") for x in row.cells):
        raise OnnxqError(
            f"{shown(table)}, line {row.line}: a quote is not closed, and so takes in the next "
            'rows. Close it, and write a quote inside quotes as "".'
        )
    if not (written := row.cell(column)):
        raise OnnxqError(
            f"{shown(table)}, line {row.line}: the file is blank. Fill in or remove the row."
        )
    # A remote file is not looked for until it is needed, which would take a request a row.
    if isinstance(table, Url) or is_url(written):
        if is_url(url := named_in(table, written)):
            return url
        raise OnnxqError(
            f"{shown(table)} names the local path {written}, which a table from a URL may not. "
            "Write a URL or a relative path there, or download the table and read it first."
        )
    file = table.parent / written.replace("\\", "/")
    # macOS stores an accent as a character of its own, so a table and a disk can disagree.
    for name in (str(file), *(unicodedata.normalize(form, str(file)) for form in ("NFC", "NFD"))):
        # Unlike Path.is_file, this takes a name that is too long for one that is missing.
        if os.path.isfile(name):  # noqa: PTH113
            return Path(name)
    siblings = islice(file.parent.glob("*"), 2000) if os.path.isdir(file.parent) else ()  # noqa: PTH112
    hint = did_you_mean(file.name, (sibling.name for sibling in siblings))
    raise OnnxqError(
        f"{table}, line {row.line}: there is no {listed.noun} {written[:200]!r}.{hint} "
        f"Paths are relative to the table's folder, {table.absolute().parent}."
    )
