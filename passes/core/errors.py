"""The exceptions that users are expected to meet."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from typing import Any

_MOST_NAMES, _LONGEST_LIST = 6, 60


class OnnxqError(Exception):
    """An expected failure. Its message says what is wrong, where, and how to fix it."""


class VerificationError(OnnxqError):
    """The input was fine, but the converted model is not."""


def import_extra(module: str, extra: str) -> Any:
    """Return an optional library, or name the extra that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        fix = f"Run `pip install 'onnxq[{extra}]'`."
        raise OnnxqError(f"{extra.title()} needs {module}. {fix}") from error


def refuse_lfs_pointer(start: bytes, file: object, what: str) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise OnnxqError(f"{file} is a Git LFS pointer, not {what}. Run `git lfs pull`.")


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
