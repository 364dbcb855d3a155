"""Reading texts one at a time: from lines, JSON Lines or a table."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from onnxq.data.class_labels import LABEL_HEADERS, ClassLabels
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.hints import TextUse
from onnxq.data.inputs import InputSpec
from onnxq.data.lines import numbered_lines
from onnxq.data.stacks import BadLabel
from onnxq.data.tables import FIRST_ROWS, Row, Table
from onnxq.data.text_columns import text_columns
from onnxq.data.text_tables import text_table
from onnxq.passes.core.errors import OnnxqError, some_of

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson")
_TAG_KEYS = ("labels", "nertags", "tags", "label")
_EXAMPLE = '{"text": "A fine film.", "label": 1} or {"tokens": ["In", "Oslo"], "labels": [0, 5]}'


@dataclass(frozen=True)
class TextRow:
    line: int
    texts: tuple[str, ...]
    """One text or a pair, unless they are running text."""
    label: int | list[int] | BadLabel | None = None
    """A list has one for each word."""
    words: list[str] | None = None


_Rows = Callable[[Draw], Iterator[tuple[TextRow, str | None]]]
"""Yields rows with their class as written. That is None if the file has no place for one."""


def read_texts(
    file: Path, where: str, draw: Draw, use: TextUse, inputs: Sequence[InputSpec] = ()
) -> Iterator[TextRow]:
    """Pass over empty texts. Running text keeps its spaces, and a `.txt` its empty lines too."""
    if file.suffix.lower() in JSON_SUFFIXES:
        return _texts(_json_rows(file, where, use), where, draw, use, inputs)
    if table := text_table(file, where, keeps_indents=use == "running"):
        return _texts(_table_rows(table, use), where, draw, use, inputs)
    lines = numbered_lines(file, where, draw)
    if use == "running":
        return (TextRow(number, (line,)) for number, line in lines)
    return (TextRow(number, (line.strip(),)) for number, line in lines if line.strip())


def _texts(
    rows: _Rows, where: str, draw: Draw, use: TextUse, inputs: Sequence[InputSpec]
) -> Iterator[TextRow]:
    @cache
    def classes() -> ClassLabels:
        # Names may be numbered in sorted order, so the labels get a pass of their own.
        return ClassLabels(
            {label for _, label in rows(IN_ORDER) if label is not None}, where, inputs
        )

    seen = set[int]()
    for row, label in rows(draw):
        texts = [text.strip() for text in row.texts]
        if not any(texts):
            continue
        if use == "running":
            yield TextRow(row.line, tuple(text for text in row.texts if text.strip()))
        elif use == "apart" and len(texts) > 1:
            # A query comes with many passages, and must not both calibrate and be scored.
            for text in (text for text in texts if text and hash(text) not in seen):
                seen.add(hash(text))
                yield TextRow(row.line, (text,))
        else:
            row = replace(row, texts=tuple(texts if texts[-1] else texts[:1]))
            if label and label.isdecimal() and len(label) < 10:
                row = replace(row, label=int(label))
            elif label is not None and not classes().is_empty:
                row = replace(row, label=classes().number(label, row.line))
            yield row


def _table_rows(table: Table, use: TextUse) -> _Rows:
    where, header = table.where, table.header
    if not header.cells:
        header = Row(0, [f"column {c + 1}" for c in range(len(table.first_rows[0].cells))])
    columns = text_columns(header, table.first_rows, use, where)
    label_column, fault = None, None
    try:
        others = (x for x in LABEL_HEADERS if x not in map(header.headers.__getitem__, columns))
        label_column = header.column(others, where)
    except OnnxqError as error:
        fault = BadLabel(str(error))

    def rows(draw: Draw) -> Iterator[tuple[TextRow, str | None]]:
        for row in table.rows(draw):
            table.check_width(row, header)
            is_open = len(row.cells) <= header.filled[-1] and row.cells[-1].startswith('"')
            if table.separator == "\t" and (is_open or len(row.cells) <= max(columns)):
                raise OnnxqError(
                    f"{where}, line {row.line} ends inside quotes, or before its text. With tabs "
                    "a row is one line, so save texts of several lines as .csv or .jsonl."
                )
            texts = tuple("".join(row.cells[column : column + 1]) for column in columns)
            yield (
                TextRow(row.line, texts, fault),
                None if label_column is None else row.cell(label_column),
            )

    return rows


def _json_rows(file: Path, where: str, use: TextUse) -> _Rows:
    first = [fields for _, fields in islice(_objects(file, where, IN_ORDER), FIRST_ROWS)]
    usual = [*dict.fromkeys(key for fields in first for key in fields)]
    warn = cache(logger.warning)

    @cache
    def text_keys(*keys: str) -> list[str]:
        values = [Row(0, [_as_text(fields.get(key)) for key in keys]) for fields in first]
        kinds = ({type(fields.get(key)) for fields in first} for key in keys)
        nested = [column for column, found in enumerate(kinds) if found & {list, dict}]
        return [keys[c] for c in text_columns(Row(1, [*keys]), values, use, where, nested)]

    def rows(draw: Draw) -> Iterator[tuple[TextRow, str | None]]:
        for number, fields in _objects(file, where, draw):
            place, words = f"{where}, line {number}", _first(fields, ("tokens", "words"))
            if isinstance(words, list) and words and all(isinstance(x, str) for x in words):
                tags = _tags(_first(fields, _TAG_KEYS), len(words), place)
                if tags is None:
                    warn("%s has tags as names, which are unused. Give the model's numbers.", where)
                yield TextRow(number, (" ".join(words),), tags or None, words), None
                continue
            if words == [] and "text" not in fields:
                continue
            keys = text_keys(*usual, *sorted(fields.keys() - usual))
            texts = [fields[key] for key in keys if key in fields]
            if not texts or any(_as_text(x) and not isinstance(x, str) for x in texts):
                raise OnnxqError(
                    f"{place} has no text. Expected a string under {some_of(keys)}, as in "
                    f"{_EXAMPLE}."
                )
            label = _first(fields, (key for key in LABEL_HEADERS if key not in keys))
            yield TextRow(number, tuple(map(_as_text, texts))), _as_text(label).strip()

    return rows


def _objects(file: Path, where: str, draw: Draw) -> Iterator[tuple[int, dict[str, Any]]]:
    """Keys are spelled as a table's headers are. A line may also be a text, or a pair in a list."""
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
        if isinstance(row, list) and len(row) == 2:
            row = {"text": row[0], "text_pair": row[1]}
        entries = row if isinstance(row, dict) else {"text": row}
        yield number, dict(zip(Row(number, [*entries]).headers, entries.values(), strict=True))


def _as_text(value: Any) -> str:
    """pandas has NaN for a blank."""
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def _first(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _tags(tags: Any, count: int, where: str) -> list[int] | BadLabel | None:
    """Return None for names such as B-PER, whose numbers only the model's config knows."""
    if tags is None:
        return []
    if not isinstance(tags, list) or len(tags) != count:
        return BadLabel(f"{where} has {count} tokens, but the labels {tags!r:.80}. Give one each.")
    if all(re.fullmatch(r"-?\d{1,9}(\.0*)?", str(tag).strip()) for tag in tags):
        return [int(float(tag)) for tag in tags]
    if not all(isinstance(tag, str) for tag in tags):
        return BadLabel(f"{where} has the labels {tags!r:.80}. Give each token a class number.")
    return None
