"""Reading a `file,label` table, as people and spreadsheets save it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean

from onnxq.data.decoding import IMAGE_SUFFIXES
from onnxq.data.folders import class_numbers
from onnxq.data.images import ImageFile
from onnxq.io.remote.urls import Location, Url, is_url, named_in, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

logger = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_SEPARATORS = ",;\t| "
MAX_TITLE_ROWS = 50
_PEEKED_CHARACTERS = 2**16
# What pandas and R call the column of row names, besides leaving it blank.
_INDEX_HEADER = re.compile(r"unnamed0\d*|index|rownames?")
_FILE_HEADERS = ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile")
LABEL_HEADERS = ("label", "labels", "labelid", "class", "classid", "target", "category")
# Spreadsheets write 7 as 7.0, 7,00 or 7.0E+00. Three decimals could as well be thousands.
_NUMBER = re.compile(r"[+-]?\d{1,9}(?![.,]\d{3}$)([.,]\d*)?(e[+-]?\d{1,2})?", re.IGNORECASE)
_MEANT_AS_NUMBER = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def column(self, names: tuple[str, ...], path: str) -> int | None:
        """Return the column of the first of `names` that this header has."""
        name = next((name for name in names if name in self.headers), None)
        if name is not None and self.headers.count(name) > 1:
            raise OnnxqError(f"{path}, line {self.line}: two columns are named {name}. Keep one.")
        return None if name is None else self.headers.index(name)

    @property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]

    @property
    def headers(self) -> list[str]:
        return [re.sub(r"[\W_]", "", cell).lower() for cell in self.cells]

    @property
    def index_columns(self) -> set[int]:
        """The columns of this header that name the rows, and hold no data."""
        named = {c for c, name in enumerate(self.headers) if _INDEX_HEADER.fullmatch(name)}
        return named | set(range(min(self.filled, default=0)))

    def over(self, rows: Sequence["Row"]) -> "Row":
        """Return this header with a cell for the row numbers, if it lacks one as R's does."""
        numbers = {row.cell(0) for row in rows if row.cell(0).isdecimal()}
        is_short = all(row.filled[-1] == self.filled[-1] + 1 for row in rows)
        # R puts dots for the spaces in a name, so a row that has any is a title.
        is_numbered = is_short and len(numbers) == len(rows) > 1 and " " not in "".join(self.cells)
        return Row(self.line, ["", *self.cells]) if is_numbered else self

    @property
    def image_column(self) -> int | None:
        return next(
            (c for c in self.filled if shown(self.cells[c]).lower().endswith(IMAGE_SUFFIXES)), None
        )


def read_table(file: Path, origin: Location | None = None) -> list[ImageFile]:
    """Return the images that a table lists, in its order. Paths are relative to the table.

    `origin` is where it came from, if `file` is a copy.
    """
    origin = origin or file
    path = shown(origin)
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OnnxqError(f"{path} is not UTF-8 text. Save the table as CSV UTF-8.") from error
    separator = max(
        _SEPARATORS, key=lambda s: _plausibility(_rows(text, s, path, MAX_TITLE_ROWS), s)
    )
    rows = _rows(text, separator, path)
    # A note such as `Path,D:/photos` can pass for a header, so the lowest candidate wins.
    above = list(takewhile(lambda row: row.image_column is None, rows[:MAX_TITLE_ROWS]))
    header = next(filter(_is_header, reversed(above)), None)
    if header is not None:
        rows = [row for row in rows if row.line > header.line and row.headers != header.headers]
        header = header.over(rows)
        file_column, label_column = _named_columns(header, path)
    else:
        rows, file_column, label_column = _unnamed_columns(rows, path)
    if not rows:
        raise OnnxqError(f"{path} has a header but no samples. Add rows such as cat.jpg,281.")
    files = [listed_file(row, file_column, origin, "image") for row in rows]
    if label_column is not None and not any(row.cell(label_column) for row in rows):
        logger.warning("%s has an empty label column, so its images have no labels.", path)
        label_column = None
    if label_column is None:
        return list(map(ImageFile, files))
    width = max((header or rows[0]).filled) + 1
    if wide := next((row for row in rows if max(row.filled) >= width), None):
        raise OnnxqError(
            f"{path}, line {wide.line}: {scrubbed(wide.cells[-1])!r} is in a column with no "
            f"header. Name that column, or put quotes round a value that contains {separator!r}."
        )
    classes = ClassLabels({row.cell(label_column) for row in rows}, path)
    return list(map(ImageFile, files, (classes.number(r.cell(label_column), r.line) for r in rows)))


def share_naming(file: Path, suffixes: Collection[str]) -> float:
    """Return the share of the first rows that name such a file, without reading the rest."""
    name = re.compile(rf"({'|'.join(map(re.escape, suffixes))})\b", re.IGNORECASE)
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = [line for line in stream.read(_PEEKED_CHARACTERS).splitlines() if line.strip()]
    return fmean([bool(name.search(line)) for line in lines] or [0])


def _rows(text: str, separator: str, path: str, limit: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        return list(islice((row for row in rows if row.filled), limit))
    except csv.Error as error:
        raise OnnxqError(
            f"{path}, line {reader.line_num}: {error}. Expected rows such as cat.jpg,281; "
            "look for a quote that is never closed."
        ) from error


def _plausibility(rows: list[Row], separator: str) -> tuple[int, int, bool]:
    """Rate a separator: it should set apart the known headers, and the image names.

    `csv.Sniffer` counts characters, so a title, a decimal comma or a name with a space misleads it.
    """
    known = {*_FILE_HEADERS, *LABEL_HEADERS}
    headers = max((len(known.intersection(r.headers)) for r in rows if _is_header(r)), default=0)
    listing = [row for row in rows if row.image_column is not None]
    # `0;a.png` ends as an image does, whole or split. So does `my cat.png`, which is one name.
    return len(listing), headers, separator != " " and all(len(x.cells) > 1 for x in listing)


def _is_header(row: Row) -> bool:
    return row.image_column is None and not set(row.headers).isdisjoint(_FILE_HEADERS)


def _named_columns(header: Row, path: str) -> tuple[int, int | None]:
    label_column = header.column(LABEL_HEADERS, path)
    if label_column is None and len({*header.filled} - header.index_columns) > 1:
        logger.warning("%s has no column named label, so its images have no labels.", path)
    return header.column(_FILE_HEADERS, path) or 0, label_column


def _unnamed_columns(rows: list[Row], path: str) -> tuple[list[Row], int, int | None]:
    for start, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if (file_column := row.image_column) is None:
            continue
        listed = rows[start:]
        header = rows[start - 1].over(listed) if start else Row(0, [])
        others = [column for column in row.filled if column != file_column]
        names = enumerate(header.headers)
        named = [c for c, name in names if name in LABEL_HEADERS and c != file_column]
        others = named or _without_row_names(others, file_column, header, listed, path)
        if len(others) > 1:
            raise OnnxqError(
                f"{path}, line {row.line}: any of {len(others)} columns could be the label. "
                "Add a header that names the columns file and label."
            )
        return listed, file_column, others[0] if others else None
    raise OnnxqError(
        f"{path} lists no images, so no samples. Expected the header file,label and rows such as "
        "cat.jpg,281. Text needs a model that takes input_ids. Save numbers as an .npz of "
        "{input name: array}."
    )


def _without_row_names(
    columns: list[int], file_column: int, header: Row, rows: list[Row], path: str
) -> list[int]:
    """Return the columns that could be the label. `header` may also be a title, or empty."""
    is_header = bool(header.cell(file_column))
    names = header.index_columns if is_header else set()
    # After the file, a column with a name or in a table with no header is the label as usual.
    doubted = (c for c in columns if c < file_column or (is_header and not header.cell(c)))
    counts = [[str(number + first) for number in range(len(rows))] for first in (0, 1)]
    counting = {c for c in doubted if c not in names and [row.cell(c) for row in rows] in counts}
    if counting and len(rows) > 1:
        names |= counting
        logger.warning(
            "%s has a column that counts its rows, which is not taken for labels. If it holds "
            "classes, give it the header label.",
            path,
        )
    return [column for column in columns if column not in names]


def listed_file(row: Row, column: int, table: Location, noun: str) -> Location:
    """Return the file that a cell names. `noun` is what errors call it."""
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
        f"{table}, line {row.line}: there is no {noun} {written[:200]!r}.{hint} "
        f"Paths are relative to the table's folder, {table.absolute().parent}."
    )


class ClassLabels:
    """Numbers the labels of one table, which are all numbers or all names."""

    def __init__(self, words: Collection[str], path: str) -> None:
        self.is_empty, self._path = not any(words), path
        self._are_numbers = any(map(_MEANT_AS_NUMBER.fullmatch, words))
        self._numbers = {} if self._are_numbers else class_numbers([*filter(None, words)])
        self._spellings: dict[str, str] = {}

    def number(self, word: str, line: int) -> int:
        if not word or (self._are_numbers and not _number(word).is_integer()):
            raise OnnxqError(
                f"{self._path}, line {line}: the label is {repr(word) if word else 'blank'}. Give "
                "every row a plain class number, such as 281, or every row a class name."
            )
        if self._are_numbers:
            return int(_number(word))
        # A second spelling would be a class of its own, and shift the numbers of the others.
        if (first := self._spellings.setdefault(word.casefold(), word)) != word:
            raise OnnxqError(
                f"{self._path}, line {line}: the label {word!r} is {first!r} further up. "
                "Spell each class one way."
            )
        return self._numbers[word]


def _number(word: str) -> float:
    return float(word.replace(",", ".") if _NUMBER.fullmatch(word) else "nan")
