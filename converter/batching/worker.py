"""A process that runs jobs, watched from outside, so that its death or its delay harms no other."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from onnxq.batching.task import Outcome, Task
from onnxq.io.logs import line_of

_POLL_S = 0.01
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Worker:
    """Its process goes on to the next job, to spare the imports, unless one may have hurt it."""

    def __init__(self, threads: int | None, stop: threading.Event | None = None) -> None:
        self._threads, self._stop = threads, stop or threading.Event()
        self._child: _Child | None = None

    def run(self, task: Task) -> Outcome:
        started = time.monotonic()
        if self._child and (self._child.has_ended or task.runs_users_code):
            self.close()
        child = self._child = self._child or _Child(self._threads)
        child.send(task)
        while not (outcome := child.answer()):
            seconds = time.monotonic() - started
            if reason := self._reason_to_give_up(child, task, seconds):
                self.close()
                _tidy_up_after(task, reason)
                return Outcome(seconds=seconds, error=reason)
            self._stop.wait(_POLL_S)
        if outcome.error or task.runs_users_code:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None

    def _reason_to_give_up(self, child: "_Child", task: Task, seconds: float) -> str | None:
        if self._stop.is_set():
            return "The batch was interrupted."
        if child.has_ended:
            return child.cause_of_death()
        if task.timeout and seconds > task.timeout:
            return f"Timed out after {task.timeout:g} s. Its log shows at which stage."
        return None


class _Child:
    def __init__(self, threads: int | None) -> None:
        self._temporary = Path(tempfile.mkdtemp(prefix="onnxq-job-"))
        self._answer = self._temporary / "answer.json"
        variables = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
        # With this process's import path, it runs the same onnxq.
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-Pum", "onnxq.batching.child", self._answer, str(threads or 0)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | variables | {"TMPDIR": str(self._temporary)},
            # In a group of its own, it can be killed along with whatever a job has started.
            start_new_session=True,
        )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, task: Task) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `has_ended` will tell.
            self._process.stdin.write(task.to_json().encode() + b"\n")
            self._process.stdin.flush()

    def answer(self) -> Outcome | None:
        if not self._answer.exists():
            return None
        outcome = Outcome(**json.loads(self._answer.read_text()))
        self._answer.unlink()
        return outcome

    def cause_of_death(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"The job's process ended with status {status} before it was done."
        cause = f"The job's process was killed by signal {-status} ({signal.strsignal(-status)})."
        return cause + " If memory ran out, use fewer --jobs." * (-status == signal.SIGKILL)

    def kill(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.communicate()
        shutil.rmtree(self._temporary, ignore_errors=True)


def _tidy_up_after(task: Task, reason: str) -> None:
    with suppress(OSError), task.workspace.log(task.name).open("a") as log:
        print(line_of(f"Error: {reason}"), file=log)
    # Whoever holds the lock is another run of this job, whose files must stay.
    with suppress(OSError), FileLock(task.workspace.lock(task.name), timeout=0):
        task.remove_unfinished_files()
