"""Running the user's program, and saving what its sessions were fed."""

import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnxq.io.ledger import current_ledger, keeping_ledger
from onnxq.io.reads import note_read
from onnxq.io.remote.urls import Name, beside, located, shown
from onnxq.io.whole_folder import OutputFolder
from onnxq.passes.core.errors import OnnxqError
from onnxq.recording.index import StoredFeed, StoredInput, StoredModel, values_name, write_index
from onnxq.recording.injected.identity import identity_of
from onnxq.recording.logs import (
    Entry,
    logs_by_model,
    problems_in,
    prune,
    sample_of,
    states_of,
    streams_of,
)

logger = logging.getLogger("onnxq")

_STARTUP = Path(__file__).absolute().with_name("startup")
_PRUNING_S = 2
_FROM_KEYS = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class _LeftAloneError(Exception):
    """Leaves the output as it was."""


@keeping_ledger()
def record(command: Sequence[str], output: Name, *, force: bool = False) -> int:
    """Return the program's exit status, which is negative if a signal ended it."""
    target = OutputFolder(output, "record", force)
    note_read(*filter(os.path.isfile, command))  # Not even `force` may replace the program.
    with (
        suppress(_LeftAloneError),
        ExitStack() as until_saved,
        target.replacing() as folder,
    ):
        # They go with the output's scratch folder, which is private and on the output's disk.
        logs = Path(tempfile.mkdtemp(dir=folder.parent))
        program = _started(command, logs)
        until_saved.enter_context(_passing_signals_to(program))
        while program.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                program.wait(_PRUNING_S)
            prune(logs)
        # A process that outlives the program must not change them any more.
        logs = logs.rename(logs.with_suffix(".ended"))
        models = _save(logs, folder)
        ran = {(model.graph, model.weights) for model in models}
        note_read(
            *(x for x in target.path.rglob("*.onnx") if x.is_file() and identity_of(x) in ran)
        )
        current_ledger().refuse(output)
        for problem in (problems := problems_in(logs)):
            logger.warning("%s", problem)
        if not models:
            logger.warning(
                "%s was not written. %s",
                shown(output),
                "No feed could be recorded."
                if problems
                else "No ONNX Runtime session ran in the program. It must use Python's "
                "onnxruntime, and keep PYTHONPATH, which `python -I`, `-E` and `-S` do not.",
            )
            raise _LeftAloneError
        try:
            target.check()
        except OnnxqError:  # The program has written there, and the run must not be in vain.
            output = beside(output, f"{located(output).name}.recording")
            with OutputFolder(output, "record").replacing() as aside:
                for file in folder.iterdir():
                    file.rename(aside / file.name)
            logger.warning(
                "The program wrote to %s, so the feeds go beside it.", shown(target.name)
            )
            raise _LeftAloneError from None
    for model in models:
        logger.info("Recorded in %s: %s.", shown(output), model)
    return program.returncode


def _started(command: Sequence[str], logs: Path) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "ONNXQ_RECORDING": str(logs.absolute())}
    try:
        return subprocess.Popen(command, env=variables, close_fds=False)
    except OSError as error:
        raise OnnxqError(
            f"Cannot run {command[0]}: {error.strerror}. Give the command as you would type it, "
            "as in `onnxq record -o feeds -- python app.py`."
        ) from error


@contextmanager
def _passing_signals_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        if signal.Signals(number).name not in _FROM_KEYS or not _is_in_foreground():
            program.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """There the terminal sends Ctrl-C to the program too, which must not get it twice."""
    with suppress(OSError), Path(os.ctermid() if os.name == "posix" else "").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return os.name != "posix"


def _save(logs: Path, folder: Path) -> list[StoredModel]:
    samples = {model: sample_of(files) for model, files in logs_by_model(logs).items()}
    models: list[StoredModel] = []
    for model in sorted(filter(samples.get, samples), key=lambda x: samples[x][0].name):
        calls, (graph, weights) = samples[model], model.split("-")
        states = states_of(calls)
        feeds = [*_copied(streams_of(calls, states), folder / values_name(len(models)))]
        models.append(StoredModel(calls[0].name, graph, weights, states, feeds))
    write_index(folder, models)
    return models


def _copied(streams: list[list[Entry]], path: Path) -> Iterator[StoredFeed]:
    with path.open("wb") as file:
        for stream in streams:
            for step, call in enumerate(stream):
                inputs = {name: StoredInput(*fields) for name, fields in call.inputs.items()}
                yield StoredFeed(file.tell(), inputs, follows=step > 0)
                file.write(call.content())
