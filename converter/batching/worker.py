"""Local processes that run jobs, watched from outside, so that a death or a delay harms no other.

A `multiprocessing` pool would import the caller's script again, leave behind what a killed job has
started, and refuse to start in a Dask worker.
"""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from threading import TIMEOUT_MAX
from typing import Any

from onnxq.batching.task import ANSWER, Outcome, Task
from onnxq.io.logs import line_of
from onnxq.runtime import cores

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
Outcomes = Generator[tuple[Task, Outcome], None, None]


def _threads_for(at_once: int) -> int | None:
    """A job that runs alone leaves the choice to the libraries, as `convert` does."""
    return max(cores.available() // at_once, 1) if at_once > 1 else None


def run_here(tasks: Sequence[Task], at_once: int) -> Outcomes:
    """Yield each task as it ends. Closing the generator kills those that have not."""
    stop, idle = Future[Any](), LifoQueue[Worker]()
    for _ in range(at_once):
        idle.put(Worker(_threads_for(at_once), stop))

    def run(task: Task) -> tuple[Task, Outcome]:
        worker = idle.get()
        try:
            return task, worker.run(task)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(at_once)
    try:
        yield from (done.result() for done in as_completed([pool.submit(run, t) for t in tasks]))
    finally:
        stop.set_result(None)
        pool.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().close()


class Worker:
    """Its process goes on to the next job, to spare the imports, unless one may have hurt it."""

    def __init__(self, threads: int | None, stop: Future[Any] | None = None) -> None:
        self._threads, self._stop = threads, stop or Future()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, task: Task) -> Outcome:
        started = time.monotonic()
        if self._process and (self._process.poll() is not None or task.runs_users_code):
            self.close()
        process = self._process = self._process or self._start()
        with ThreadPoolExecutor(1) as asking:
            answer = asking.submit(_ask, process, task)
            try:
                limit = min(task.timeout or TIMEOUT_MAX, TIMEOUT_MAX)
                wait([answer, self._stop], limit, FIRST_COMPLETED)
            finally:
                if is_late := not answer.done():
                    _kill(process)
        outcome = answer.result()
        if is_late or outcome is None:
            reason = _cause_of_death(process.wait())
            if self._stop.done():
                reason = "The batch was interrupted."
            elif is_late:
                reason = f"Timed out after {task.timeout:g} s. Its log shows at which stage."
            self.close()
            _tidy_up_after(task, reason)
            return Outcome(seconds=time.monotonic() - started, error=reason)
        if outcome.error or task.runs_users_code:
            self.close()
        return outcome

    def close(self) -> None:
        if self._process:
            _kill(self._process)
            self._process.communicate()
            self._process = None
            shutil.rmtree(self._temporary, ignore_errors=True)

    def _start(self) -> subprocess.Popen[bytes]:
        self._temporary, threads = tempfile.mkdtemp(prefix="onnxq-job-"), self._threads
        variables = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
        # With this process's import path, it runs the same onnxq.
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        return subprocess.Popen(
            [sys.executable, "-Pum", "onnxq.batching.child", self._temporary, str(threads or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables | {"TMPDIR": self._temporary},
            # In a group of its own, it can be killed along with whatever a job has started.
            start_new_session=True,
        )


def _ask(process: subprocess.Popen[bytes], task: Task) -> Outcome | None:
    """Return the answer, or None once the process has ended without one."""
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):  # Its status will tell.
        process.stdin.write(pickle.dumps(task))
        process.stdin.flush()
    for line in process.stdout:
        if ANSWER in line and line.endswith(b"\n"):
            return Outcome(**json.loads(line.partition(ANSWER)[2]))
    process.wait()
    return None


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"The job's process ended with status {status} before it was done."
    cause = f"The job's process was killed by signal {-status} ({signal.strsignal(-status)})."
    return cause + " If memory ran out, use fewer --jobs." * (-status == signal.SIGKILL)


def _tidy_up_after(task: Task, reason: str) -> None:
    with suppress(OSError), task.workspace.log(task.name).open("a") as log:
        print(line_of(f"Error: {reason}"), file=log)
    with suppress(OSError):
        task.remove_unfinished_files()
