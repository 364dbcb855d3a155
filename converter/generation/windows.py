"""Running text, cut into windows of tokens as perplexity is usually measured."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import numpy as np

from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

USUAL_LENGTH = 128
# A short text gets shorter windows, so that some can calibrate and enough others give a verdict.
_FEWEST_WINDOWS, _SHORTEST_WINDOW = 32, 16


def windows_of(
    texts: Iterable[str], tokenizer: Any, length: int, most: int, *, may_shorten: bool
) -> list[Array]:
    """Join the texts by line breaks, and read no more of them than `most` windows take.

    Each window opens with the special tokens that the tokenizer starts a text with.
    """
    opening, tokens = opening_of(tokenizer), list[int]()
    if length < len(opening) + 2:
        raise OnnxqError(f"A length of {length} leaves no token to predict. Raise --max-length.")
    for text in texts:
        tokens += tokenizer.encode(f"{text}\n", add_special_tokens=False).ids
        if len(tokens) >= max(most, _FEWEST_WINDOWS) * length:
            break
    if may_shorten:
        length = min(length, max(len(tokens) // _FEWEST_WINDOWS, _SHORTEST_WINDOW))
    step = length - len(opening)
    starts = range(0, max(len(tokens) - step + 1, 1), step)[:most] if len(tokens) > 1 else ()
    return [np.array([opening + tokens[start : start + step]], np.int64) for start in starts]


def opening_of(tokenizer: Any) -> list[int]:
    encoding = tokenizer.encode("a")
    return list(encoding.ids[: len([*takewhile(bool, encoding.special_tokens_mask)])])
