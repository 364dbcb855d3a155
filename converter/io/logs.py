"""Log files: a line for each event, with its time, and no secrets or control characters."""

import logging
import time
from typing import TextIO

from onnxq.io.remote.urls import scrubbed


def handler_for(stream: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_OneLine())
    return handler


def line_of(event: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {as_text(scrubbed(event))}"


def as_text(text: object) -> str:
    """Return `text` with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        kind = {logging.WARNING: "WARNING: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        return line_of(kind + record.getMessage())
