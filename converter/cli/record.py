"""`onnxq record`: calibration data from the user's own program."""

import atexit
import signal
import sys
from contextlib import suppress

import click

from onnxq.cli import options
from onnxq.io.remote.urls import Location

_BY_SIGNAL = 128


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="DIR", help="Where to write."
)
@click.option("--force", is_flag=True, help="Replace DIR even if it holds other files.")
def record(command: tuple[str, ...], output: Location, force: bool) -> None:
    """Run a Python program, and keep a sample of what it feeds ONNX Runtime.

    The program runs unchanged, in its own environment, which needs no onnxq. Its output and
    exit status pass through. Give the recording to other commands as --data.

    \b
    Examples:
      onnxq record -o feeds -- python speak.py
      onnxq convert voice.onnx --data feeds
      onnxq convert models/ --data feeds -o small/
    """
    from onnxq.recording.record import record as run

    if (status := run(command, output, force=force)) < 0:
        atexit.register(_end_by, -status)
    sys.exit(status if status >= 0 else _BY_SIGNAL - status)


def _end_by(number: int) -> None:
    """End as the program did, but leave no core file that could replace the program's."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler.
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
