"""Runs many jobs in processes that may crash or hang, and loses only the job that did."""

import multiprocessing
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

LIMIT_S, _GRACE_S = 120, 10

Function = Callable[[Any], Any]
Setting = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Death:
    """Stands for the result of a job that took its process with it."""

    reason: str


def _serve(function: Function, setting: Setting, pipe: Connection) -> None:
    with setting(), suppress(EOFError):
        while True:
            pipe.send(function(pipe.recv()))


class _Worker:
    def __init__(self, function: Function, setting: Setting) -> None:
        self.work = function, setting
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(*self.work, theirs))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.pipe.close()
        self.process.join(_GRACE_S)
        self.process.kill()
        self.process.join()

    def run(self, job: Any) -> Any:
        try:
            self.pipe.send(job)
            if self.pipe.poll(LIMIT_S):
                return self.pipe.recv()
            reason = f"no answer in {LIMIT_S} s"
        except (EOFError, ConnectionError):
            self.process.join(_GRACE_S)
            reason = f"the process ended with status {self.process.exitcode}"
        self.stop()
        self._start()
        return Death(reason)


def isolated(
    function: Function, jobs: Iterable[Any], processes: int, setting: Setting = nullcontext
) -> Iterator[Any]:
    """Yield `function(job)`, or a `Death`, for each job in order. Processes work in `setting`."""
    workers, idle = [_Worker(function, setting) for _ in range(processes)], queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Any) -> Any:
        worker = idle.get()
        try:
            return worker.run(job)
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(processes) as threads:
            yield from threads.map(run, jobs)
    finally:
        for worker in workers:
            worker.stop()
