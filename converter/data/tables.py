"""Reading a table a row at a time, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.lines import lines_of, numbered_lines
from onnxq.io.remote.urls import scrubbed
from onnxq.passes.core.errors import OnnxqError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SEPARATORS = "\t|;,"
"""Those that are rarer inside a cell come first."""
FIRST_ROWS = 50
_PEEKED_CHARACTERS = 2**14
# What pandas and R call the column of row names, besides leaving it blank.
_INDEX_HEADER = re.compile(r"unnamed0\d*|index|rownames?")
_QUOTED = re.compile(r""""[^"\n]*"|["']""")
_TAB_CELL = re.compile(r'\t(?: *"((?:[^"]|"")*+)" *(?=\t|$)|([^\t]*))')


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    """As written, with any spaces round them."""

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def column(self, names: Iterable[str], where: str) -> int | None:
        """Return the column of the first of `names` that this header has."""
        name = next((name for name in names if name in self.headers), None)
        if name is not None and self.headers.count(name) > 1:
            raise OnnxqError(f"{where}, line {self.line}: two columns are named {name}. Keep one.")
        return None if name is None else self.headers.index(name)

    @cached_property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell.strip()]

    @cached_property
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
        is_short = all(row.filled[-1] == max(self.filled, default=-2) + 1 for row in rows)
        # R puts dots for the spaces in a name, so a row that has any is a title.
        is_numbered = is_short and len(numbers) == len(rows) > 1 and " " not in "".join(self.cells)
        return Row(self.line, ["", *self.cells]) if is_numbered else self


@dataclass(frozen=True)
class Table:
    """A file, read with one row as its header and one character as its separator."""

    file: Path
    where: str
    top: Row
    """It has no cells if the table has no header."""
    separator: str
    keeps_indents: bool = False
    is_strict: bool = True
    """Whether a stray quote is an error."""

    @cached_property
    def first_rows(self) -> list[Row]:
        rows = list[Row]()
        with suppress(OnnxqError):  # Reading the whole table reports it.
            for row in islice(self.rows(), FIRST_ROWS):
                rows.append(row)
        return rows

    @cached_property
    def header(self) -> Row:
        """The top row, with a cell for each column."""
        return self.top.over(self.first_rows)

    def rows(self, draw: Draw = IN_ORDER) -> Iterator[Row]:
        """Return the rows under the header, but for empty ones and repeats of the header."""
        if self.separator == "\t":
            lines = numbered_lines(self.file, self.where, draw, self.top.line)
            rows: Iterator[Row] = (split(number, line, "\t") for number, line in lines)
        else:
            rows = (Row(*record) for record in draw.of_rows(self._records))
        return (row for row in rows if row.filled and row.headers != self.top.headers)

    def check_width(self, row: Row, header: Row) -> None:
        """A row that is wider than the header may have had a value cut in two."""
        if (last := row.filled[-1]) > header.filled[-1]:
            raise OnnxqError(
                f"{self.where}, line {row.line}: {scrubbed(row.cell(last))!r:.80} is in a column "
                f"with no header. Name it, or put quotes round a value with {self.separator!r}."
            )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        above = self.top.line
        reader = csv.reader(
            islice(lines_of(self.file, self.where), above, None),
            delimiter=self.separator,
            skipinitialspace=not self.keeps_indents,
            strict=self.is_strict,
        )
        number = above + 1
        try:
            for cells in reader:
                yield number, cells
                number = above + reader.line_num + 1
        except csv.Error as error:
            raise OnnxqError(
                f"{self.where}, line {number}: {error}. Put quotes round a value that has any, and "
                'write those inside it as "".'
            ) from error


def first_lines(file: Path, where: str) -> dict[int, str]:
    """Return the start of each line that could be the header, by its number."""
    lines = enumerate(lines_of(file, where), 1)
    filled = ((n, x[:_PEEKED_CHARACTERS]) for n, x in lines if x.strip(f' \n"{SEPARATORS}'))
    return dict(islice(filled, FIRST_ROWS))


def separator_of(*lines: str) -> str | None:
    """Sniff lines of one kind, a header or rows. A title among them would mislead the sniffer."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [*SEPARATORS]
    with suppress(csv.Error):
        # It would take whatever stands beside a quote in free text for the separator.
        return sniffer.sniff(_QUOTED.sub("x", "".join(lines)), SEPARATORS).delimiter
    return None


def split(number: int, line: str, separator: str) -> Row:
    if separator != "\t":
        return Row(number, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
    # Corpora leave quotes unescaped, and a CSV reader would join the rows between two.
    cells = _TAB_CELL.findall("\t" + line.rstrip("\n"))
    return Row(number, [quoted.replace('""', '"') or plain for quoted, plain in cells])
