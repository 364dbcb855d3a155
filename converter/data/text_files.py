"""Reading texts one at a time: from lines, JSON Lines or a table with a `text` column."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.tables import LABEL_HEADERS, MAX_TITLE_ROWS, ClassLabels, Row
from onnxq.data.text_tables import TextTable, numbered_lines, readings
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson")
_TEXT_HEADERS = ("text", "sentence")
_TAG_KEYS = ("labels", "nertags", "tags", "label")
_EXAMPLE = '{"text": "A fine film.", "label": 1} or {"tokens": ["In", "Oslo"], "labels": [0, 5]}'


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


def _rows(file: Path, where: str, draw: Draw) -> Iterator[_Labelled]:
    if table := _table(file, where):
        yield from _table_rows(table, draw)
    elif file.suffix.lower() == ".txt":
        lines = numbered_lines(file, where, draw)
        yield from ((number, line.strip(), None) for number, line in lines if line.strip())
    else:
        raise OnnxqError(
            f"{where} has no column named text in its first {MAX_TITLE_ROWS} rows. Add a header "
            "such as text,label, or save a sample a line as .txt."
        )


def _table(file: Path, where: str) -> TextTable | None:
    """Take the row that names the most columns, and the separator that sets them apart."""
    candidates = []
    for index, tables in enumerate(readings(file, where)):
        for table in tables:
            known = {*_TEXT_HEADERS, *LABEL_HEADERS}.intersection(table.top.headers)
            # In plain text, a line may well have the word between commas.
            is_first = index == 0 and (table.separator == "\t" or bool(table.top.index_columns))
            is_likely = file.suffix.lower() != ".txt" or len(known) > 1 or is_first
            if is_likely and not known.isdisjoint(_TEXT_HEADERS):
                candidates.append(((len(known), len(table.top.cells)), table))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _table_rows(table: TextTable, draw: Draw) -> Iterator[_Labelled]:
    text, label = map(table.column, (_TEXT_HEADERS, LABEL_HEADERS))
    assert text is not None
    for row in table.rows(draw):
        if not row.cell(text):
            raise OnnxqError(f"{table.where}, line {row.line}: the text is blank. Remove the row.")
        yield row.line, row.cell(text), None if label is None else row.cell(label)


def _json_rows(file: Path, where: str, draw: Draw) -> Iterator[_Labelled]:
    warn = cache(logger.warning)
    for number, line in numbered_lines(file, where, draw):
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
