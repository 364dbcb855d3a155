"""Finding the header of a table of free text, and telling such a table from prose."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

from onnxq.data.tables import FIRST_ROWS, Row, Table, first_lines, separator_of, split
from onnxq.data.text_columns import ALONE_HEADERS, OTHER_HEADERS, TEXT_HEADERS
from onnxq.passes.core.errors import OnnxqError

_NO_SEPARATOR = "\x1f"
# Up to three words, which do not end as a sentence does.
_NAME = re.compile(r"(?=.{1,40}$)(#\d* ?)?[^\W\d][^\s,;]*( [^\s,;]+){0,2}(?<=[\w)\]])")
_TABBED_NAMES = re.compile(r'\t?"?\w+"?(\t"?(#\d* ?)?\w+"?)+$')


def text_table(file: Path, where: str, *, keeps_indents: bool = False) -> Table | None:
    """Return None for a `.txt` that is no table."""
    lines, suffix, tables = first_lines(file, where), file.suffix.lower(), list[Table]()
    for number, line in lines.items():
        separator = separator_of(line) or ("," if suffix == ".csv" else "\t")
        is_spaced, top = f"{separator} " in line, split(number, line, separator)
        # In a .txt, a line that is typed as `text, label` is prose unless it comes first.
        if suffix != ".txt" or not (is_spaced and tables):
            tables.append(Table(file, where, top, separator, keeps_indents and not is_spaced))
    named = sorted(filter(_known_names, tables), key=_known_names, reverse=True)
    if suffix == ".txt":
        tabbed = (x for x in tables[:1] if _TABBED_NAMES.match(lines[x.top.line]) and _heads(x))
        found = (x for x in (*named, *tabbed) if _is_no_prose(x, [*lines].index(x.top.line)))
        return next(found, None)
    headers = (x for x, above in zip(tables, [None, *tables], strict=False) if _is_header(x, above))
    if table := next(chain(named, headers), None):
        # With one column nothing is to be set apart, so a spreadsheet may leave commas unquoted.
        is_whole = table.separator == "," and len(table.header.cells) == 1
        return replace(table, separator=_NO_SEPARATOR) if is_whole else table
    if tables and len(tables[0].top.cells) == 1 and _has_names(tables[0].top):
        return tables[0]
    if tables and _is_regular(tables[0]):
        return replace(tables[0], top=Row(0, []))
    raise OnnxqError(
        f"{where} has no header in its first {FIRST_ROWS} rows. Add one such as text,label, or "
        "save a sample a line as .txt."
    )


def names_text(file: Path, where: str) -> bool:
    table = text_table(file, where)
    return table is not None and not TEXT_HEADERS.isdisjoint(table.top.headers)


def _known_names(table: Table) -> int:
    """Count them, if they make this row a header wherever it stands."""
    top = table.top
    names = {top.headers[c] for c in top.filled if c not in top.index_columns}
    count = len(names & {*TEXT_HEADERS, *OTHER_HEADERS})
    return count if names & TEXT_HEADERS and count >= min(len(names), 2) else 0


def _is_header(table: Table, above: Table | None) -> bool:
    """Other names must look like names, and must not continue the row above."""
    top = table.top
    if above and above.top.line == top.line - 1 and above.top.filled == top.filled:
        return above.separator != table.separator and _is_header(table, None)
    if TEXT_HEADERS.isdisjoint(top.headers):
        return len(top.cells) > 1 and _has_names(top) and _heads(table)
    return _has_names(top) or _is_regular(table)


def _heads(table: Table) -> bool:
    """A cell that comes again in its column is a class or a speaker, and no name."""
    top, rows = table.header, table.first_rows
    return _is_regular(table) and all(x.cell(c) != top.cell(c) for x in rows for c in top.filled)


def _has_names(row: Row) -> bool:
    return all(_NAME.fullmatch(row.cell(column)) for column in row.filled)


def _is_regular(table: Table) -> bool:
    """Tell whether most rows under the header have its columns."""
    header, rows = table.header, table.first_rows
    columns, width = {*header.filled, 0}, max(header.filled, default=0) + 1
    fitting = [row for row in rows if len(row.cells) >= width and columns.issuperset(row.filled)]
    return 3 * len(fitting) > 2 * len(rows)


def _is_no_prose(table: Table, lines_above: int) -> bool:
    """A line of prose may well list such words. The lines round it tell."""
    top = table.top
    if len(top.cells) == 1:
        return not lines_above and top.headers[0] in ALONE_HEADERS and _is_regular(table)
    if table.separator == "\t" and not lines_above:
        return True
    # Rows that are all too wide have commas without quotes, which reading them will report.
    is_wide = not lines_above and all(len(x.cells) >= len(top.cells) for x in table.first_rows)
    fits = is_wide or _is_regular(table)
    return fits and _has_names(top) and len(table.first_rows) > lines_above
