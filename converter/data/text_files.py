"""Reading texts one at a time: from lines, JSON Lines or a table with a `text` column."""

import csv
import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.tables import LABEL_HEADERS, MAX_TITLE_ROWS, ClassLabels, Row
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson")
_MAX_LINE = 1_000_000
_SEPARATORS = "\t,;|"
_TEXT_HEADERS = ("text", "sentence")
_TAG_KEYS = ("labels", "nertags", "tags", "label")
_EXAMPLE = '{"text": "A fine film.", "label": 1} or {"tokens": ["In", "Oslo"], "labels": [0, 5]}'
# What UTF-16 and a legacy code page leave, once decoded as UTF-8.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_TAB_CELL = re.compile(r'\t(?: *"((?:[^"]|"")*+)" *(?=\t|$)|([^\t]*))')


@dataclass(frozen=True)
class TextRow:
    line: int
    content: str | list[str]
    """A text, or its words."""
    labels: list[int] | None = None
    """One for a text, and one for each word."""


_Labelled = tuple[int, str | list[str], str | list[int] | None]
"""A row with its class as written. That is None if the file has no place for one."""


def read_texts(file: Path, where: str, draw: Draw) -> Iterator[TextRow]:
    rows = partial(_json_rows if file.suffix.lower() in JSON_SUFFIXES else _rows, file, where)

    @cache
    def classes() -> ClassLabels:
        # Names are numbered in sorted order, so the labels get a pass of their own.
        return ClassLabels({label for *_, label in rows(IN_ORDER) if isinstance(label, str)}, where)

    for line, content, label in rows(draw):
        if label is None or isinstance(label, list):
            yield TextRow(line, content, label)
        elif label.isdecimal() and len(label) < 10:
            yield TextRow(line, content, [int(label)])
        elif isinstance(content, list) or classes().is_empty:
            yield TextRow(line, content)
        else:
            yield TextRow(line, content, [classes().number(label, line)])


def _lines(file: Path, where: str) -> Iterator[str]:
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


def _numbered(file: Path, where: str, draw: Draw, above: int = 0) -> Iterator[tuple[int, str]]:
    """Draw lines before they are parsed, so that the others cost only their reading."""
    return draw.of_rows(lambda: islice(enumerate(_lines(file, where), 1), above, None))


def _rows(file: Path, where: str, draw: Draw) -> Iterator[_Labelled]:
    if found := _header(file, where):
        yield from _table_rows(file, where, *found, draw)
    elif file.suffix.lower() == ".txt":
        lines = _numbered(file, where, draw)
        yield from ((number, line.strip(), None) for number, line in lines if line.strip())
    else:
        raise OnnxqError(
            f"{where} has no column named text in its first {MAX_TITLE_ROWS} rows. Add a header "
            "such as text,label, or save a sample a line as .txt."
        )


def _header(file: Path, where: str) -> tuple[Row, str] | None:
    """Return the row that names the most columns, and the separator that sets them apart."""
    lines = ((n, line) for n, line in enumerate(_lines(file, where), 1) if line.strip(" \n\t,;|"))
    suffix, candidates = file.suffix.lower(), []
    for index, (number, line) in enumerate(islice(lines, MAX_TITLE_ROWS)):
        for separator in ",;\t|" if suffix == ".csv" else _SEPARATORS:
            row = Row(number, [cell.strip() for cell in line.split(separator)])
            known = {*_TEXT_HEADERS, *LABEL_HEADERS}.intersection(row.headers)
            # In plain text, a line may well have the word between commas.
            is_first = index == 0 and (separator == "\t" or bool(row.index_columns))
            is_likely = suffix != ".txt" or len(known) > 1 or is_first
            if is_likely and not known.isdisjoint(_TEXT_HEADERS):
                candidates.append(((len(known), len(row.cells)), row, separator))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def _table_rows(
    file: Path, where: str, header: Row, separator: str, draw: Draw
) -> Iterator[_Labelled]:
    first = (row for row in _cells(file, where, separator, header.line, IN_ORDER) if row.filled)
    header = header.over([*islice(first, MAX_TITLE_ROWS)])
    text, label = (header.column(names, where) for names in (_TEXT_HEADERS, LABEL_HEADERS))
    assert text is not None
    for row in _cells(file, where, separator, header.line, draw):
        if not row.filled or row.headers == header.headers:
            continue
        if max(row.filled) > max(header.filled):
            raise OnnxqError(
                f"{where}, line {row.line}: {row.cell(max(row.filled))!r:.80} is in a column with "
                f"no header. Name that column, or put quotes round a text with {separator!r} in it."
            )
        if len(row.cells) <= max(header.filled) and row.cells[-1].startswith('"'):
            raise OnnxqError(
                f"{where}, line {row.line} ends inside quotes. With tabs a row is one line, so "
                "save texts of several lines as .csv or .jsonl."
            )
        if not row.cell(text):
            raise OnnxqError(f"{where}, line {row.line}: the text is blank. Remove the row.")
        yield row.line, row.cell(text), None if label is None else row.cell(label)


def _cells(file: Path, where: str, separator: str, above: int, draw: Draw) -> Iterator[Row]:
    records: Iterator[tuple[int, list[str]]]
    if separator == "\t":
        records = ((n, _tab_cells(line)) for n, line in _numbered(file, where, draw, above))
    else:
        records = draw.of_rows(partial(_csv_records, file, where, separator, above))
    return (Row(number, [cell.strip() for cell in cells]) for number, cells in records)


def _tab_cells(line: str) -> list[str]:
    # Corpora leave quotes unescaped, and a CSV reader would join the rows between two.
    cells = _TAB_CELL.findall("\t" + line.rstrip("\n"))
    return [quoted.replace('""', '"') or plain for quoted, plain in cells]


def _csv_records(
    file: Path, where: str, separator: str, above: int
) -> Iterator[tuple[int, list[str]]]:
    lines = islice(_lines(file, where), above, None)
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


def _json_rows(file: Path, where: str, draw: Draw) -> Iterator[_Labelled]:
    warn = cache(logger.warning)
    for number, line in _numbered(file, where, draw):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise OnnxqError(
                f"{where}, line {number} is not JSON: {getattr(error, 'msg', error)}. Put each "
                f"sample on one line, as in {_EXAMPLE}."
            ) from error
        entries = row if isinstance(row, dict) else {"text": row}
        fields = dict(zip(Row(number, [*entries]).headers, entries.values(), strict=True))
        text, words = _first(fields, _TEXT_HEADERS), _first(fields, ("tokens", "words"))
        if isinstance(words, list) and words and all(isinstance(word, str) for word in words):
            tags = _tags(_first(fields, _TAG_KEYS), len(words), f"{where}, line {number}")
            if tags is None:
                warn("%s has tags as names, which are unused. Give the model's numbers.", where)
            yield number, words, tags or ""
        elif isinstance(text, str) and text.strip():
            label = _first(fields, LABEL_HEADERS)
            yield number, text.strip(), "" if label is None else str(label).strip()
        else:
            raise OnnxqError(f"{where}, line {number} has no text. Expected {_EXAMPLE}.")


def _first(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _tags(tags: Any, count: int, where: str) -> list[int] | None:
    """Return None for names such as B-PER, whose numbers only the model's config knows."""
    if tags is None:
        return []
    if not isinstance(tags, list) or len(tags) != count:
        raise OnnxqError(f"{where} has {count} tokens, but the labels {tags!r:.80}. Give one each.")
    if all(re.fullmatch(r"-?\d{1,9}(\.0*)?", str(tag).strip()) for tag in tags):
        return [int(float(tag)) for tag in tags]
    if not all(isinstance(tag, str) for tag in tags):
        raise OnnxqError(f"{where} has the labels {tags!r:.80}. Give each token a class number.")
    return None
