"""Progress of long work. The library only reports it; the command line draws it."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from operator import length_hint
from typing import Protocol, TypeVar

T = TypeVar("T")


class Display(Protocol):
    """Something that shows how far an iteration has come."""

    def __call__(self, items: Iterable[T], what: str, total: int | None) -> Iterator[T]: ...


display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, behind a progress bar when a display is installed."""
    show = display.get()
    return iter(items) if show is None else show(items, what, total or length_hint(items) or None)
