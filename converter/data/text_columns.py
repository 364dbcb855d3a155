"""Which columns of a table, or keys of JSON Lines, hold the texts."""

import logging
import re
from collections.abc import Sequence
from statistics import fmean

from onnxq.data.class_labels import LABEL_HEADERS
from onnxq.data.hints import TextUse
from onnxq.data.tables import Row
from onnxq.passes.core.errors import OnnxqError, some_of

logger = logging.getLogger(__name__)

ALONE_HEADERS = ("text", "sentence")
_FIRST = ("query", "question", "premise", "sentence1", "question1", "text1", "texta")
_SECOND = (
    *("textpair", "passage", "context", "document", "hypothesis"),
    *("sentence2", "question2", "text2", "textb"),
)
TEXT_HEADERS = {*ALONE_HEADERS, *_FIRST, *_SECOND}
# A `target` may be a class or a translation, so its values decide.
OTHER_HEADERS = {"id", "idx", *LABEL_HEADERS} - {"target"}
# Thai, Japanese and Chinese have no spaces, so two of their characters count as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_IDENTIFIER = re.compile(r"[!-~]*([\d_/]|\.\w)[!-~]*")
_PEEKED_CHARACTERS = 200
# The least mean of the words in a column's cells.
_SENTENCES, _PHRASES, _WORDS = 3, 1.5, 0.5
_FIX = "Name one column text, and for a pair the other text_pair."


def text_columns(header: Row, rows: Sequence[Row], use: TextUse, where: str) -> list[int]:
    """Go by the usual names, and then by the values. A pair is in the order that models take."""
    names = header.headers
    first = header.column((*_FIRST, *ALONE_HEADERS), where)
    left = (x for x in (*_SECOND, *ALONE_HEADERS) if first is None or x != names[first])
    named = [column for column in (first, header.column(left, where)) if column is not None]
    taken = {*named, *header.index_columns}
    others = (c for c, name in enumerate(names) if c not in taken and name not in OTHER_HEADERS)
    words = {column: _mean_words([row.cell(column) for row in rows]) for column in others}

    is_alone = len(named) == 1 and names[named[0]] in ALONE_HEADERS
    bars: tuple[float, ...] = (_PHRASES, _SENTENCES, _WORDS)
    if len(named) == 2 or is_alone:
        bars = (_SENTENCES,) if is_alone and use == "pairs" else (float("inf"),)
    choices = [[column for column, count in words.items() if count >= bar] for bar in bars]
    counts = {"pairs": [2], "joined": [1, 2]}.get(use, range(1, len(names) + 1))
    found = next((x for x in choices if len(named + x) in counts), choices[0] or choices[-1])
    columns = found + named if first is None else named + found

    def listing(columns: Sequence[int]) -> str:
        return some_of([f"{header.cell(column)!r:.40}" for column in columns])

    if not columns:
        raise OnnxqError(f"{where} has no column of text, so no samples. {_FIX}")
    if len(columns) > max(counts):
        raise OnnxqError(
            f"{where} has text in the columns {listing(columns)}, but the model takes one text or "
            f"a pair. {_FIX}"
        )
    is_half = use == "pairs" and len(columns) == 1
    if unread := [c for c, x in words.items() if c not in columns and (x >= _PHRASES or is_half)]:
        message = "%s: the text is read from %s, and not from %s. Is that wrong? %s"
        logger.warning(message, where, listing(columns), listing(unread), _FIX)
    elif found:
        logger.info("%s: the text is read from %s.", where, listing(columns))
    return sorted(columns) if use == "running" or is_alone else columns


def _mean_words(cells: list[str]) -> float:
    """Identifiers count as none, and so do single words that repeat, as classes do."""
    starts = (cell[:_PEEKED_CHARACTERS] for cell in cells)
    mean = fmean([0 if _IDENTIFIER.fullmatch(x) else len(_WORD.findall(x)) for x in starts] or [0])
    return 0 if mean < _PHRASES and 2 * len({*cells}) <= len(cells) else mean
