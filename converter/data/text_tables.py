"""Reading a table whose cells hold free text, a row at a time."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.tables import MAX_TITLE_ROWS, Row
from onnxq.passes.core.errors import OnnxqError

_MAX_LINE = 1_000_000
# What UTF-16 and a legacy code page leave, once decoded as UTF-8.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_TAB_CELL = re.compile(r'\t(?: *"((?:[^"]|"")*+)" *(?=\t|$)|([^\t]*))')


@dataclass(frozen=True)
class TextTable:
    """A file, read with one row as its header and one character as its separator."""

    file: Path
    where: str
    top: Row
    separator: str

    @cached_property
    def header(self) -> Row:
        """The top row, with a cell for each column."""
        first = (row for row in self.cells(IN_ORDER) if row.filled)
        return self.top.over([*islice(first, MAX_TITLE_ROWS)])

    def column(self, names: tuple[str, ...]) -> int | None:
        return self.header.column(names, self.where)

    def rows(self, draw: Draw) -> Iterator[Row]:
        """Yield the rows under the header, but for empty ones and repeats of the header."""
        header = self.header
        for row in self.cells(draw):
            if not row.filled or row.headers == header.headers:
                continue
            place = f"{self.where}, line {row.line}"
            if max(row.filled) > max(header.filled):
                raise OnnxqError(
                    f"{place}: {row.cell(max(row.filled))!r:.80} is in a column with no header. "
                    f"Name that column, or put quotes round a text with {self.separator!r} in it."
                )
            if len(row.cells) <= max(header.filled) and row.cells[-1].startswith('"'):
                raise OnnxqError(
                    f"{place} ends inside quotes. With tabs a row is one line, so save texts of "
                    "several lines as .csv or .jsonl."
                )
            yield row

    def cells(self, draw: Draw) -> Iterator[Row]:
        """Return every row under the header, unchecked."""
        file, where, above = self.file, self.where, self.top.line
        records: Iterator[tuple[int, list[str]]]
        if self.separator == "\t":
            records = ((n, _tab_cells(x)) for n, x in numbered_lines(file, where, draw, above))
        else:
            records = draw.of_rows(partial(_csv_records, file, where, self.separator, above))
        return (Row(number, [cell.strip() for cell in cells]) for number, cells in records)


def readings(file: Path, where: str) -> Iterator[list[TextTable]]:
    """Yield, for each of the first lines that is not empty, the tables that it could head."""
    separators = ",;\t|" if file.suffix.lower() == ".csv" else "\t,;|"
    lines = ((n, x) for n, x in enumerate(lines_of(file, where), 1) if x.strip(" \n\t,;|"))
    for number, line in islice(lines, MAX_TITLE_ROWS):
        yield [
            TextTable(file, where, Row(number, [x.strip() for x in line.split(mark)]), mark)
            for mark in separators
        ]


def lines_of(file: Path, where: str) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(iter(partial(stream.readline, _MAX_LINE + 1), ""), 1):
            if _NOT_UTF8.search(line):
                raise OnnxqError(f"{where}, line {number} is not UTF-8 text. Save it as UTF-8.")
            if len(line.rstrip("\n")) > _MAX_LINE:
                raise OnnxqError(
                    f"{where}, line {number} is over the limit of {_MAX_LINE:,} characters. "
                    "Put each sample on a line of its own."
                )
            yield line


def numbered_lines(file: Path, where: str, draw: Draw, above: int = 0) -> Iterator[tuple[int, str]]:
    """Draw lines before they are parsed, so that the others cost only their reading."""
    return draw.of_rows(lambda: islice(enumerate(lines_of(file, where), 1), above, None))


def _tab_cells(line: str) -> list[str]:
    # Corpora leave quotes unescaped, and a CSV reader would join the rows between two.
    cells = _TAB_CELL.findall("\t" + line.rstrip("\n"))
    return [quoted.replace('""', '"') or plain for quoted, plain in cells]


def _csv_records(
    file: Path, where: str, separator: str, above: int
) -> Iterator[tuple[int, list[str]]]:
    lines = islice(lines_of(file, where), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = above + 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = above + reader.line_num + 1
    except csv.Error as error:
        raise OnnxqError(
            f"{where}, line {line_number}: {error}. Put quotes round a text that has any, and "
            'write those inside it as "".'
        ) from error
