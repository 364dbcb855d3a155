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
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue

from onnxq.batching.task import Outcome, Task
from onnxq.io.logs import line_of
from onnxq.runtime import cores

_POLL_S = 0.01
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
Outcomes = Generator[tuple[Task, Outcome], None, None]


def _threads_for(at_once: int) -> int | None:
    """A job that runs alone leaves the choice to the libraries, as `convert` does."""
    return max(cores.available() // at_once, 1) if at_once > 1 else None


def run_here(tasks: Sequence[Task], at_once: int) -> Outcomes:
    """Yield each task as it ends. Closing the generator kills those that have not."""
    stop, idle = threading.Event(), LifoQueue[Worker]()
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
        stop.set()
        pool.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().close()


class Worker:
    """Its process goes on to the next job, to spare the imports, unless one may have hurt it."""

    def __init__(self, threads: int | None, stop: threading.Event | None = None) -> None:
        self._threads, self._stop = threads, stop or threading.Event()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, task: Task) -> Outcome:
        started = time.monotonic()
        if self._process and (self._process.poll() is not None or task.runs_users_code):
            self.close()
        process = self._process = self._process or self._start()
        assert process.stdin
        with suppress(BrokenPipeError):  # Its status will tell.
            process.stdin.write(pickle.dumps(task))
            process.stdin.flush()
        while not self._answer.exists():
            seconds = time.monotonic() - started
            if reason := self._reason_to_give_up(process.poll(), task, seconds):
                self.close()
                _tidy_up_after(task, reason)
                return Outcome(seconds=seconds, error=reason)
            self._stop.wait(_POLL_S)
        outcome = Outcome(**json.loads(self._answer.read_text()))
        self._answer.unlink()
        if outcome.error or task.runs_users_code:
            self.close()
        return outcome

    def close(self) -> None:
        if not self._process:
            return
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.communicate()
        self._process = None
        shutil.rmtree(self._answer.parent, ignore_errors=True)

    def _start(self) -> subprocess.Popen[bytes]:
        temporary, threads = tempfile.mkdtemp(prefix="onnxq-job-"), self._threads
        self._answer = Path(temporary, "answer.json")
        variables = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
        # With this process's import path, it runs the same onnxq.
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        return subprocess.Popen(
            [sys.executable, "-Pum", "onnxq.batching.child", self._answer, str(threads or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | variables | {"TMPDIR": temporary},
            # In a group of its own, it can be killed along with whatever a job has started.
            start_new_session=True,
        )

    def _reason_to_give_up(self, status: int | None, task: Task, seconds: float) -> str | None:
        if self._stop.is_set():
            return "The batch was interrupted."
        if status is not None:
            return _cause_of_death(status)
        if task.timeout and seconds > task.timeout:
            return f"Timed out after {task.timeout:g} s. Its log shows at which stage."
        return None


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
