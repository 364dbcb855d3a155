"""Running text, cut into windows of tokens as perplexity is usually measured."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np

from onnxq.data.tokenizer import Tokenizer
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

USUAL_LENGTH = 128
# A short text gets shorter windows, so that some can calibrate and enough others give a verdict.
_FEWEST_WINDOWS, _SHORTEST_WINDOW = 32, 16
# Text is tokenized so much at a time, which bounds the memory.
_PIECE_CHARACTERS = 2**18


def windows_of(
    texts: Iterable[str], tokenizer: Tokenizer, length: int, most: int, *, may_shorten: bool
) -> list[tuple[Array, float]]:
    """Return up to `most` windows, each with its share of unknown text.

    Each opens with the special tokens that the tokenizer starts a text with.
    """
    opening, tokens, offsets = opening_of(tokenizer.backend), list[int](), list[tuple[int, int]]()
    if length < len(opening) + 2:
        raise OnnxqError(f"A length of {length} leaves no token to predict. Raise --max-length.")
    for piece in _pieces(texts):
        encoding = tokenizer.backend.encode(piece, add_special_tokens=False)
        tokens += encoding.ids
        offsets += encoding.offsets
        if len(tokens) >= max(most, _FEWEST_WINDOWS) * length:
            break
    if may_shorten:
        length = min(length, max(len(tokens) // _FEWEST_WINDOWS, _SHORTEST_WINDOW))
    step = length - len(opening)
    starts = range(0, max(len(tokens) - step + 1, 1), step)[:most] if len(tokens) > 1 else ()
    spans = (slice(start, start + step) for start in starts)
    return [
        (np.array([opening + tokens[x]], np.int64), tokenizer.unknown_share(tokens[x], offsets[x]))
        for x in spans
    ]


def _pieces(texts: Iterable[str]) -> Iterator[str]:
    """Join the texts by line breaks. A token may hold several breaks and the indent after them."""
    piece, size = list[str](), 0
    for text in texts:
        piece.append(text if text.endswith("\n") else f"{text}\n")
        if (size := size + len(text) + 1) >= _PIECE_CHARACTERS:
            yield "".join(piece)
            piece, size = [], 0
    if (last := "".join(piece)).strip():
        yield last


def opening_of(tokenizer: Any) -> list[int]:
    encoding = tokenizer.encode("a")
    return list(encoding.ids[: len([*takewhile(bool, encoding.special_tokens_mask)])])
