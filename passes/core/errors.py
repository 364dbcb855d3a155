"""The exceptions that users are expected to meet."""

import difflib
from collections.abc import Iterable

_MOST_NAMES, _LONGEST_LIST = 6, 60


class OnnxqError(Exception):
    """An expected failure. Its message says what is wrong, where, and how to fix it."""


class VerificationError(OnnxqError):
    """The input was fine, but the converted model is not."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest known names, if any."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.5)
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(repr(by_lower[match]) for match in nearest)}?"


def some_of(names: list[str]) -> str:
    """List as many as fit a line."""
    listed = names[:_MOST_NAMES]
    while len(listed) > 1 and len(", ".join(listed)) > _LONGEST_LIST:
        listed.pop()
    rest = len(names) - len(listed)
    return ", ".join(listed) + (f" and {rest} more" if rest else "")
