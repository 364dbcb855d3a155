"""The `onnxq` command: its sub-commands, and how failures end."""

import gc
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import click

from onnxq.cli import console
from onnxq.cli.batch import batch
from onnxq.cli.compare import compare
from onnxq.cli.convert import convert
from onnxq.cli.eval import evaluate
from onnxq.cli.export import export
from onnxq.cli.finetune import finetune
from onnxq.cli.inspect import inspect
from onnxq.cli.log_file import with_log_file
from onnxq.cli.record import record
from onnxq.io.ledger import keeping_ledger
from onnxq.passes.core.errors import OnnxqError, VerificationError

_COMMANDS = (export, record, convert, compare, evaluate, inspect, batch, finetune)
_CHECK_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        console.attach()
        # The log outlasts the command so as to hold its failure, and closing it can fail too.
        with keeping_ledger(), _explained(), ExitStack() as ctx.obj, _explained():
            return super().invoke(ctx)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        _fail(str(error), _CHECK_FAILED)
    except OnnxqError as error:
        _fail(str(error), _BAD_INPUT)
    except MemoryError:
        _fail("Out of memory. Use smaller inputs or fewer samples.", _BAD_INPUT)
    except BrokenPipeError:
        raise
    except OSError as error:
        _fail(f"{error.filename or 'A file'}: {error.strerror or error}.", _BAD_INPUT)
    except KeyboardInterrupt:
        _fail("Interrupted. No output is left half written.", _INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    console.notify(f"Error: {message}", "bold red")
    sys.exit(status)


@click.group(
    cls=_Commands,
    commands=[*map(with_log_file, _COMMANDS)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="onnxq")
def cli() -> None:
    """Convert ONNX models to narrower number formats, and see what it cost.

    \b
    Examples:
      onnxq export timm:resnet50.a1_in1k -o origin.onnx
      onnxq convert origin.onnx -o converted.onnx --precision int8 --data images/
      onnxq record -o feeds -- python app.py
      onnxq compare origin.onnx converted.onnx --data images/
      onnxq eval origin.onnx converted.onnx --data val.csv
      onnxq inspect converted.onnx --target tensorrt
      onnxq batch jobs.toml --jobs 4

    \b
    Tab completion, for bash (or zsh_source, or fish_source):
      eval "$(_ONNXQ_COMPLETE=bash_source onnxq)"
    """


def main() -> None:
    """Run the command line."""
    # A terminated run removes its temporary files, as an interrupted one does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    # A redirected stream may have an encoding that lacks the letters of a path or a node's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A graph is many small objects that live long, which the collector would visit over and over.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    cli(prog_name="onnxq")
