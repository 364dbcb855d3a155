"""The process that runs jobs, one after another, as they arrive on its standard input.

It answers on the standard output that it started with. A job's own goes to its log, so nothing that
it prints can be taken for an answer. It ends when its input does, so it never outlives the batch.
"""

import faulthandler
import json
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, TypeVar

from filelock import FileLock, Timeout

from onnxq.batching.job import Step, without_secrets
from onnxq.batching.records import Record, Records
from onnxq.batching.task import ANSWER, BrokenJobError, Outcome, Task
from onnxq.io import logs, progress
from onnxq.io.logs import recorded_warnings
from onnxq.io.remote.urls import scrubbed
from onnxq.passes.core.errors import OnnxqError
from onnxq.runtime import cores

logger = logging.getLogger("onnxq")

T = TypeVar("T")


def serve(temporary: Path, threads: int) -> None:
    tasks = SimpleQueue[Task]()
    source, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    if sys.platform != "win32":  # The batch knows of this process's death by the end of the pipe.
        os.register_at_fork(after_in_child=answers.close)
    threading.Thread(target=_listen, args=(source, tasks, temporary), daemon=True).start()
    faulthandler.enable()
    logger.handlers, logger.propagate = [logs.handler_for(sys.stderr)], False
    logger.setLevel(logging.INFO)
    logging.getLogger("onnx_ir").setLevel(logging.CRITICAL)
    progress.display.set(_logged)
    cores.share.set(threads or None)
    while True:
        outcome = _outcome_of(tasks.get())
        answers.write(ANSWER + json.dumps(asdict(outcome)).encode() + b"\n")
        answers.flush()


def _listen(source: BinaryIO, tasks: SimpleQueue[Task], temporary: Path) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            tasks.put(pickle.load(source))
    shutil.rmtree(temporary, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _outcome_of(task: Task) -> Outcome:
    outcome, started = Outcome(), time.perf_counter()
    try:
        os.chdir(task.workspace.folder)
        with task.workspace.log(task.name).open("ab") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        # An earlier run of the same job may still be at work, on a cluster or in another batch.
        with _turn_at(task.name, task):
            for step in task.steps:
                outcome.add(_record_of(step, task, outcome))
        return outcome
    except BrokenJobError as error:
        reason = str(error)
        outcome.figures |= error.figures
    except OnnxqError as error:
        reason = str(error)
    except MemoryError:
        reason = "Out of memory. Use fewer --jobs, or fewer samples."
    except OSError as error:
        reason = f"{error.filename or 'A file'}: {error.strerror or error}."
    except Exception as error:  # A fault of onnxq's own must not pass for a dead process.
        for line in traceback.format_exc().splitlines():
            logger.error("%s", line)
        reason = f"Unexpected {type(error).__name__}: {error}. The job's log says where."
    outcome.error, outcome.seconds = scrubbed(reason), time.perf_counter() - started
    logger.error("%s", outcome.error)
    return outcome


def _record_of(step: Step, task: Task, outcome: Outcome) -> Record:
    """Do the step, unless its record still holds."""
    # Imported late, so that the process ends with the batch even while these load.
    from onnxq.batching import steps
    from onnxq.runtime import sharing

    # Jobs on one source share its export: the first makes it, and the others wait.
    with _turn_at(step.name, task) if step.kind == "export" else nullcontext():
        records, started = Records(task.workspace), time.perf_counter()
        if record := records.current(step):
            logger.info("%s: nothing has changed since it was done.", step.kind)
            return record
        outcome.is_cached = False
        logger.info("%s %s", step.kind, json.dumps(without_secrets(step.options)))
        sharing.folder.set(Path(task.statistics) if task.statistics else None)
        with records.watching(step) as files, recorded_warnings() as warnings:
            figures = steps.do_step(step) | {"warnings": warnings}
        files |= records.fingerprints(step, steps.files_written(step))
        logger.info("%s is done. %s", step.kind, json.dumps(figures))
        return records.save(step, files, figures, time.perf_counter() - started)


def _turn_at(name: str, task: Task) -> AbstractContextManager[object]:
    lock = FileLock(task.workspace.lock(name))
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        logger.info("Waiting for another process, which is at work on %s.", name)
        return lock.acquire()


def _logged(items: Iterable[T], what: str, total: int | None) -> Iterator[T]:
    logger.info("%s", what)
    return iter(items)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
