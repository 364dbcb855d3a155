"""Commands, each measured in a process of its own."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[object]

ONNXQ = (sys.executable, "-m", "onnxq")
_METER = Path(__file__).with_name("meter.py")


class CommandError(Exception):
    """A command failed. The message is the reason that it gave."""


@dataclass(frozen=True)
class Run:
    seconds: float
    """From start to exit, imports included."""
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def run(command: Command, log: Path) -> Run:
    """Run `command` to its end, and keep all that it printed in `log`."""
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        words = [str(word) for word in (sys.executable, _METER, figures, *command)]
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(done.stdout + done.stderr, encoding="utf-8")
        if done.returncode:
            raise CommandError(reason_in(done.stderr.strip() or done.stdout))
        return Run(**json.loads(figures.read_text()), stdout=done.stdout)


def reason_in(text: str) -> str:
    """Return the last error in `text`, or else its last line, short enough for a table."""
    lines = text.strip().splitlines() or ["no message"]
    errors = [i for i, line in enumerate(lines) if re.match(r"[\w.]*(Error|Exception):", line)]
    return " ".join(" ".join(lines[errors[-1] if errors else -1 :]).split())[:300]


def say(message: str) -> None:
    """Report progress, apart from the results on stdout."""
    print(message, file=sys.stderr, flush=True)
