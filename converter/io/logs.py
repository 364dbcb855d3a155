"""Log files: a line for each event, with its time, and no secrets or control characters."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import TextIO

from onnxq.io.remote.urls import scrubbed


def handler_for(
    stream: TextIO, on_failure: Callable[[OSError], None] = lambda _: None
) -> logging.Handler:
    """The log ends at the first line that cannot be written, as on a full disk."""
    handler = _UntilFailure(stream, on_failure)
    handler.setFormatter(_OneLine())
    return handler


def line_of(event: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {as_text(scrubbed(event))}"


def as_text(text: object) -> str:
    """Return `text` with its control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Yield a list that holds, afterwards, what was logged as a warning."""
    messages: list[str] = []
    logger = logging.getLogger("onnxq")
    logger.addHandler(handler := BufferingHandler(sys.maxsize))
    handler.setLevel(logging.WARNING)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        messages += (scrubbed(record.getMessage()) for record in handler.buffer)


class _UntilFailure(logging.Handler):
    def __init__(self, stream: TextIO, on_failure: Callable[[OSError], None]) -> None:
        super().__init__()
        self._stream, self._on_failure = stream, on_failure

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._stream.write(f"{self.format(record)}\n")
            self._stream.flush()
        except OSError as error:
            self.addFilter(lambda _: False)
            self._on_failure(error)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        kind = {logging.WARNING: "WARNING: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        return line_of(kind + record.getMessage())
