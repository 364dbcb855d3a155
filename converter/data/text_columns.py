"""Which columns of a table, or keys of JSON Lines, hold the texts."""

import logging
import re
from collections.abc import Collection, Sequence
from operator import contains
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
OTHER_HEADERS = {"id", "idx", "date", "labeltext", "labelname", *LABEL_HEADERS} - {"target"}
# Thai, Japanese and Chinese have no spaces, so two of their characters count as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")
_IDENTIFIER = re.compile(r"[!-~]*([\d_/]|\.\w)[!-~]*")
_PEEKED_CHARACTERS = 200
# The least mean of the words in a column's cells.
_SENTENCES, _PHRASES, _WORDS = 3, 1.5, 0.5
_FIX = "Name one column text, and for a pair the other text_pair."


def text_columns(
    header: Row, rows: Sequence[Row], use: TextUse, where: str, nested: Collection[int] = ()
) -> list[int]:
    """Go by the usual names, and then by the values. A pair is in the order that models take.

    The `nested` columns hold JSON's lists or objects.
    """
    names = header.headers
    cells = [[row.cell(column) for row in rows] for column in range(len(names))]
    idle = _idle_names(names, cells, use, nested)
    first = header.column((x for x in (*_FIRST, *ALONE_HEADERS) if x not in idle), where)
    used = idle if first is None else {*idle, names[first]}
    second = header.column((x for x in (*_SECOND, *ALONE_HEADERS) if x not in used), where)
    named = [column for column in (first, second) if column is not None]
    taken = {*named, *header.index_columns}
    others = (c for c, name in enumerate(names) if c not in taken and name not in OTHER_HEADERS)
    words = {column: _mean_words(cells[column]) for column in others}

    is_alone = len(named) == 1 and names[named[0]] in ALONE_HEADERS
    # A query's list of passages is chosen, and so refused. Other lists describe the text.
    may_nest = named and not is_alone and use != "running"
    free = [c for c in words if names[c] not in idle and (may_nest or c not in nested)]
    choices = [[c for c in free if words[c] >= bar] for bar in (_PHRASES, _SENTENCES, _WORDS)]
    if len(named) == 2 or is_alone:
        choices = [choices[1] if is_alone and use == "pairs" and len(choices[1]) == 1 else []]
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
    notable = (c for c, x in words.items() if x >= _PHRASES or is_half or names[c] in TEXT_HEADERS)
    if unread := [column for column in notable if column not in columns]:
        message = "%s: the text is read from %s, and not from %s. Is that wrong? %s"
        logger.warning(message, where, listing(columns), listing(unread), _FIX)
    elif found:
        logger.info("%s: the text is read from %s.", where, listing(columns))
    return sorted(columns) if use == "running" or is_alone else columns


def _idle_names(
    names: list[str], cells: list[list[str]], use: TextUse, nested: Collection[int]
) -> set[str]:
    """Return the usual names that are no half of a pair with `text` or `sentence`."""
    if {"text", "textpair"} <= {*names}:
        return {*_FIRST}
    worded = (c for c, x in enumerate(cells) if c not in nested and any(map(_words, x)))
    texts = {names[column]: cells[column] for column in worded}
    if (alone := next((x for x in ALONE_HEADERS if x in texts), None)) is None:
        return set()
    if use == "running":  # A set of instructions has their parts, and then the whole as `text`.
        texts = {name: x for name, x in texts.items() if not all(map(contains, texts[alone], x))}
    return TEXT_HEADERS - {alone, *texts}


def _words(cell: str) -> int:
    start = cell[:_PEEKED_CHARACTERS]
    return 0 if _IDENTIFIER.fullmatch(start) else len(_WORD.findall(start))


def _mean_words(cells: list[str]) -> float:
    """Words that repeat are classes. So are such phrases, unless a reranker lacks its query."""
    mean, filled = fmean([*map(_words, cells)] or [0]), [*filter(None, cells)]
    if mean < _SENTENCES and 2 * len({*filled}) <= len(filled):
        return 0 if mean < _PHRASES else _WORDS
    return mean
