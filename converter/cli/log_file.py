"""`--log-file`, which every command takes."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, TextIO

import click

from onnxq.cli import console, options
from onnxq.io import logs
from onnxq.io.atomic import expect_outputs, explained, write_whole
from onnxq.io.identity import FileSet, is_within, placed, resolved
from onnxq.io.remote.urls import Location, Url, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError

_OPTION = "onnxq.log_file"
_LOG_START = re.compile(rb"\d{4}-\d\d-\d\d \d\d:|$")


def with_log_file(command: click.Command) -> click.Command:
    """Give `command` the option. The log opens once the command's other files are known."""
    run = command.callback
    assert run is not None

    @wraps(run)
    def logged(**parameters: Any) -> Any:
        context = click.get_current_context()
        # Of the processes that torchrun starts, only the first writes.
        is_silent = command.name == "finetune" and os.environ.get("RANK", "0") != "0"
        if (file := context.meta.get(_OPTION)) and not is_silent:
            _refuse_inside(file, parameters.get("output"))
            context.obj.enter_context(_logging_to(file, [*_files_in(parameters)]))
        return run(**parameters)

    command.callback = logged
    return click.option(
        "--log-file",
        type=options.OUTPUT,
        metavar="FILE",
        expose_value=False,
        callback=lambda context, _, file: context.meta.update({_OPTION: file}),
        help="Also add all that is printed to this file, with the time of each line.",
    )(command)


def _refuse_inside(file: Location, output: Location | None) -> None:
    """Once it lay there, the folder would be refused to later runs too."""
    log, folder = resolved(file), output and resolved(output)
    if isinstance(log, Path) and isinstance(folder, Path) and is_within(log.parent, folder):
        raise OnnxqError(
            f"The output {output} is replaced whole, which would lose {file}. Log outside it."
        )


@contextmanager
def _logging_to(file: Location, others: list[Location]) -> Iterator[None]:
    if file in FileSet(others):
        raise OnnxqError(f"--log-file is {shown(file)}, which the command also uses. Name another.")
    expect_outputs([file], lambda _: True)  # `_opened` tells a log.

    def give_up(error: OSError) -> None:
        console.notify(
            f"WARNING: Cannot write the log {shown(file)}: {error.strerror or error}. "
            "The command goes on without it.",
            "bold yellow",
        )

    with _opened(file) as stream:
        console.transcript.addHandler(handler := logs.handler_for(stream, give_up))
        console.transcript.info("%s", shlex.join(["onnxq", *map(_harmless, sys.argv[1:])]))
        try:
            yield
        finally:
            console.transcript.removeHandler(handler)


@contextmanager
def _opened(file: Location) -> Iterator[TextIO]:
    if isinstance(file, Url):
        text = io.StringIO()
        try:
            yield text
        finally:
            write_whole(file, text.getvalue().encode())
        return
    with explained(file):
        place = placed(file)
        if place.exists() and not _is_log(place):
            raise OnnxqError(
                f"--log-file is {file}, which exists and is no log. Name one such as run.log."
            )
        place.parent.mkdir(parents=True, exist_ok=True)
        stream = place.open("a", encoding="utf-8")
    try:
        yield stream
    finally:
        with suppress(OSError):  # Closing writes what a full disk has already refused.
            stream.close()


def _harmless(argument: str) -> str:
    """In an argument, unlike in a sentence, a URL goes on after a space."""
    return scrubbed(re.sub(r"\w+://.*", lambda url: shown(url[0]), argument, flags=re.DOTALL))


def _is_log(file: Path) -> bool:
    """A model's external data, for one, is an input that no argument names."""
    if file.resolve().suffix.lower() == ".log":
        return True
    with file.open("rb") as content:
        return _LOG_START.match(content.read(20)) is not None


def _files_in(parameters: dict[str, Any]) -> Iterator[Location]:
    for value in parameters.values():
        items = value if isinstance(value, tuple) else [value]
        yield from (item for item in items if isinstance(item, Path | Url))
