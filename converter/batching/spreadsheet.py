"""CSV that a spreadsheet opens without taking any text for a formula."""

import csv
import io
from collections.abc import Iterable, Sequence

from onnxq.io.logs import as_text

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(_cell, row) for row in rows)])
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
