"""Calling other people's code: its chatter stays off stdout, and its failures become messages."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxq.generation.client_files import CLIENT_FILES
from onnxq.io.process_state import diverted, shared, unwarned
from onnxq.io.reads import note_read
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

_MAX_GIST = 400
_WEIGHT_FILES = ("*.safetensors*", "*.bin*", "*.pth")


@contextmanager
def explained_as(failure: str, remedy: str) -> Iterator[None]:
    """Report whatever a framework or a user's module raises, and send its prints to stderr."""
    try:
        with diverted("stdout", sys.stderr), unwarned():
            yield
    except (OnnxqError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise OnnxqError(f"{failure}: {_gist(error)} {remedy}") from error


@shared
@contextmanager
def unlogged() -> Iterator[None]:
    """Drop a framework's log, but leave its download bars."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the graph dumps and advice that torch's exporter prints and logs."""
    with unlogged(), diverted("stdout", io.StringIO()), diverted("stderr", io.StringIO()):
        yield


@contextmanager
def optional(failure: str, remedy: str, level: int = logging.INFO) -> Iterator[None]:
    """Log a failure of what an export can do without, and go on."""
    try:
        with explained_as(failure, remedy), unlogged():
            yield
    except OnnxqError as error:
        logger.log(level, "%s", error)


def _gist(error: BaseException) -> str:
    # torch.onnx wraps the reason in a page of advice.
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    paragraph = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().split("\n\n")[0]
    text = " ".join(paragraph.split())[:_MAX_GIST].rstrip(".")
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def note_saved_model(folder: Path) -> None:
    """A framework opens these files by itself: the settings, and the weights with their index."""
    weights = (file for pattern in _WEIGHT_FILES for file in folder.glob(pattern))
    note_read(folder, *filter(Path.exists, (folder / name for name in CLIENT_FILES)), *weights)
