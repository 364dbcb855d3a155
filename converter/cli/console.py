"""The terminal: results on stdout, progress and warnings on stderr, users' text as plain text."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task
from rich.table import Table
from rich.text import Text

from onnxq.analysis.figures import Figures
from onnxq.io import progress
from onnxq.io.logs import as_text
from onnxq.passes.core.errors import some_of

T = TypeVar("T")

# Wide enough that no name is cut when the output goes to a file.
_PIPE_WIDTH = 1000
# A file or a pipe takes no bar, so long work gets a line now and then.
_LINE_EVERY_S = 20
_MOST_HEADS = 12

transcript = logging.Logger("transcript", logging.INFO)
"""Gets each line that is printed, for `--log-file`."""


def plain(text: object, style: str = "") -> Text:
    """Return `text` with markup left alone and control characters spelled out."""
    return Text(as_text(text), style=style)


def say(text: object = "", style: str = "") -> None:
    """Print one line of a result."""
    transcript.info("%s", text)
    _console().print(plain(text, style), soft_wrap=True)


def notify(text: object, style: str = "") -> None:
    """Print one line beside the result."""
    transcript.info("%s", text)
    _console(stderr=True).print(plain(text, style), soft_wrap=True)


def print_json(result: object) -> None:
    """Print a result as strict JSON."""
    transcript.info("%s", json.dumps(result))
    print(json.dumps(result, indent=2, allow_nan=False))


def print_titled(title: str, lines: Iterable[str], style: str = "") -> None:
    """Print the first line after `title` and in `style`, and the others aligned under it."""
    for index, line in enumerate(lines):
        say(f"{' ' * len(title) if index else title}{line}", "" if index else style)


def print_table(rows: Sequence[Mapping[str, object]], *, text_columns: int = 1) -> None:
    """Print any rows, given as cells by header, and then an empty line.

    The first `text_columns` are aligned left, and the figures right. A cell of None shows as a
    dash, and a column of nothing else is left out.
    """
    if not rows:
        return
    headers = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        table.add_column(
            header, justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        cells = ("-" if row[key] is None else row[key] for key in headers)
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in cells))
    if transcript.handlers:
        for line in Console(width=_PIPE_WIDTH).render_lines(table, pad=False):
            transcript.info("%s", "".join(segment.text for segment in line).rstrip())
    _console().print(table)
    say()


def file_size(size_bytes: int) -> str:
    """Return a size in kB, MB or GB."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= factor:
            return f"{size_bytes / factor:.1f} {unit}"
    return f"{size_bytes / 1e3:.1f} kB"


def attach() -> None:
    """Show the library's log and progress on stderr."""
    logger = logging.getLogger("onnxq")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # onnx-ir logs what it raises, and onnxq reports that in its own words.
    logging.getLogger("onnx_ir").setLevel(logging.CRITICAL)
    # So does asyncio, for the tasks that a broken transfer leaves behind.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # And Dask, for a scheduler that is gone. It sets the level itself when it is imported.
    logging.getLogger("distributed.client").disabled = True
    progress.display.set(_progress_bar)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            notify(f"WARNING: {record.getMessage()}", "bold yellow")
        else:
            notify(record.getMessage(), "dim")


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _progress_bar(items: Iterable[T], what: str, total: int | None) -> Iterator[T]:
    transcript.info("%s", what)
    console = _console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), _TimeColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(what, total=total)
        due = time.monotonic() + _LINE_EVERY_S
        for item in items:
            yield item
            bar.advance(task)
            if not console.is_terminal and time.monotonic() > due:
                [state], due = bar.tasks, time.monotonic() + _LINE_EVERY_S
                notify(f"{what}: {state.completed:.0f}/{total or '?'}, {_times_of(state)}")


class _TimeColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_times_of(task), "progress.remaining")


def _times_of(task: Task) -> str:
    """By the mean pace, since one item may take longer than rich's own estimate looks back."""
    spent = task.elapsed or 0
    if not (task.total and task.completed):
        return f"{timedelta(seconds=round(spent))} so far"
    return f"{timedelta(seconds=round(spent * max(task.total / task.completed - 1, 0)))} left"


def verdict_style(figures: Figures) -> str:
    styles = {"good": "bold green", "degraded": "bold yellow", "broken": "bold red"}
    return styles.get(figures.verdict or "", "")


def verdict_lines(figures: Figures) -> list[str]:
    """Return the verdict in words, what it goes by, and the task of each head."""
    lines = [f"{figures.verdict}: {figures.finding}", figures.doubt or figures.criterion]
    heads = sorted(figures.heads, key=lambda head: head["verdict"] == "good")
    if len(heads) > 1:
        for head in heads[:_MOST_HEADS]:
            line = f"{', '.join(head['outputs'])} is {head['verdict']} as {head['task']}"
            is_said = figures.finding == f"in {some_of(head['outputs'])}, {head['finding']}"
            lines.append(line if is_said else f"{line}: {head['finding']}")
    if len(heads) > _MOST_HEADS:
        lines.append(f"and {len(heads) - _MOST_HEADS} more heads, which --json lists")
    return [*filter(None, lines), task_line(figures)]


def task_line(figures: Figures) -> str:
    title = "main task" if len(figures.heads) > 1 else "task"
    return ": ".join(filter(None, (f"{title} {figures.task}", figures.assumption)))


def text_lines(figures: Figures) -> list[str]:
    """Return both models' words, where they differ most."""
    return [
        line
        for one in figures.texts
        for line in (
            repr(one["sample"]) if "\n" in one["sample"] else one["sample"],
            f"  original:  {one['original']!r}",
            f"  converted: {one['converted']!r}",
        )
    ]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1f}%"


def metric(key: str, figure: float) -> str:
    """A user's own metric is in units of its own."""
    return f"{figure:.4g}" if key in ("metric", "perplexity") else percent(figure)


def decibels(sqnr_db: float | None) -> str:
    return "exact" if sqnr_db is None else f"{sqnr_db:.1f} dB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def milliseconds(time_ms: float) -> str:
    return f"{time_ms:.{1 if time_ms >= 10 else 3}f} ms"


def releases_from(oldest: str | None) -> str:
    return f"ONNX Runtime {oldest} and later" if oldest else "no known release of ONNX Runtime"
