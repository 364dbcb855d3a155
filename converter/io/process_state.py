"""Changes to the whole process that are undone properly, even if calls overlap in threads."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TextIO

Change = Callable[[], AbstractContextManager[object]]
StreamName = Literal["stdout", "stderr"]


def shared(change: Change) -> Change:
    """The first to enter makes the change, and the last to leave undoes it.

    If each restored what it found, the second would find the change and make it last.
    """
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def joined() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(change())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return joined


unwarned = shared(lambda: warnings.catch_warnings(action="ignore"))


class _Switch:
    """Stands in for a stream of `sys`, and passes each thread on to its own target."""

    def __init__(self, name: StreamName) -> None:
        self.target = ContextVar[TextIO | None](name, default=None)
        self._name, self._usual = name, getattr(sys, name)
        self.installed = shared(self._install)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.target.get() or self._usual, attribute)

    @contextmanager
    def _install(self) -> Iterator[None]:
        # The caller may have put this back, at the end of a redirection of its own.
        if (found := getattr(sys, self._name)) is not self:
            self._usual = found
        setattr(sys, self._name, self)
        try:
            yield
        finally:
            if getattr(sys, self._name) is self:
                setattr(sys, self._name, self._usual)


_SWITCHES = {"stdout": _Switch("stdout"), "stderr": _Switch("stderr")}


@contextmanager
def diverted(name: StreamName, target: TextIO) -> Iterator[None]:
    """Like `redirect_stdout`, but the caller's other threads print where they did."""
    switch = _SWITCHES[name]
    token = switch.target.set(target)
    try:
        with switch.installed():
            yield
    finally:
        switch.target.reset(token)
