"""Running tasks in processes on this machine."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import LifoQueue

from onnxq.batching.task import Outcome, Task
from onnxq.batching.worker import Worker
from onnxq.runtime import cores

Outcomes = Generator[tuple[Task, Outcome], None, None]


def threads_for(at_once: int) -> int | None:
    """A job that runs alone leaves the choice to the libraries, as `convert` does."""
    return max(cores.available() // at_once, 1) if at_once > 1 else None


def run_here(tasks: Sequence[Task], at_once: int) -> Outcomes:
    """Yield each task as it ends. Closing the generator kills those that have not."""
    stop, idle = threading.Event(), LifoQueue[Worker]()
    for _ in range(at_once):
        idle.put(Worker(threads_for(at_once), stop))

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
