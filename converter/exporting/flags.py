"""Reading --mean, --std and --size."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxq.passes.core.errors import OnnxqError

Numbers = str | float | Sequence[float]

MAX_SIDE = 8192
_MAX_IMAGE_VALUES = 2**26


@dataclass(frozen=True)
class Size:
    """The size of an image. Without `channels`, the model decides."""

    height: int
    width: int
    channels: int | None = None


def parse_numbers(given: str | None, flag: str) -> tuple[float, ...] | None:
    """Read one number, or one for each channel. A number may be a fraction, such as 1/255."""
    if given is None:
        return None
    try:
        numbers = tuple(_number(word) for word in _words(given, r"[,\s]+"))
    except (ValueError, ZeroDivisionError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise OnnxqError(
            f"{flag} takes one number, or one for each channel, such as 0.485,0.456,0.406; "
            f"got {given!r}."
        )
    return numbers


def parse_size(given: str | None, flag: str = "--size") -> Size | None:
    """Read PX, HEIGHT,WIDTH or CHANNELS,HEIGHT,WIDTH."""
    if given is None:
        return None
    words = _words(given, r"[,xX×\s]+")
    if not 1 <= len(words) <= 3 or not all(re.fullmatch(r"0*[1-9]\d{0,8}", w) for w in words):
        raise OnnxqError(
            f"{flag} takes PX, HEIGHT,WIDTH or CHANNELS,HEIGHT,WIDTH in whole numbers above 0, "
            f"such as 224 or 480,640; got {given!r}."
        )
    *channels, height, width = map(int, words * 2 if len(words) == 1 else words)
    if max(height, width) > MAX_SIDE or math.prod([*channels, height, width]) > _MAX_IMAGE_VALUES:
        raise OnnxqError(
            f"{flag} {given} is past the limit of {MAX_SIDE} pixels a side and "
            f"{_MAX_IMAGE_VALUES:,} values an image. Choose a smaller size."
        )
    return Size(height, width, *channels)


def _words(text: str, separator: str) -> list[str]:
    # A NumPy array prints as numbers between brackets.
    return re.split(separator, text.strip("[]() \t"))


def _number(word: str) -> float:
    numerator, is_fraction, denominator = word.partition("/")
    return float(numerator) / (float(denominator) if is_fraction else 1)
