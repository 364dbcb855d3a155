"""Running tasks on the workers of a Dask scheduler, which read and write shared storage."""

import logging
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

from onnxq.batching.task import Outcome, Task
from onnxq.batching.toolchain import onnxq_version
from onnxq.batching.worker import Outcomes, Worker
from onnxq.io.remote.urls import scrubbed
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

_CONNECT_S = 10
_POLL_S = 0.2
# Long enough for a cluster that starts its machines on demand.
_WAIT_FOR_WORKERS_S = 600


def run_on_cluster(tasks: Sequence[Task], address: str, at_once: int | None) -> Outcomes:
    """Yield each task as it ends. Dask hands a task whose worker dies to another."""
    waiting, running = list(reversed(tasks)), dict[Any, Task]()
    patience_s = max(task.timeout or _WAIT_FOR_WORKERS_S for task in tasks)
    with _connected(address) as client:
        while waiting or running:
            while waiting and len(running) < (at_once or len(tasks)) and client.status == "running":
                task = waiting.pop()
                # Unlike the default key, this one is not shared by two runs.
                key = f"onnxq-{task.name}-{client.id}"
                future = client.submit(run_on_worker, pickle.dumps(task), onnxq_version(), key=key)
                running[future] = task
            if ended := [future for future in running if future.done() and not future.cancelled()]:
                yield from ((running.pop(future), _outcome_of(future)) for future in ended)
            elif reason := _reason_to_give_up(client, running, scrubbed(address), patience_s):
                yield from ((task, Outcome(error=reason)) for task in [*running.values(), *waiting])
                return
            else:
                time.sleep(_POLL_S)


def run_on_worker(message: bytes, version: str) -> dict[str, Any]:
    """Run a task in a process of its own, which can crash without taking the worker with it."""
    from distributed import get_worker

    def refusal(problem: str) -> dict[str, Any]:
        return asdict(Outcome(error=f"The worker {get_worker().name} {problem}"))

    if version != (own := onnxq_version()):
        return refusal(f"has onnxq {own}, and the batch {version}. Install the same on both.")
    task: Task = pickle.loads(message)  # Only now, since another version may not know its classes.
    if not (root := task.workspace.root).is_dir():
        return refusal(f"cannot see {root}. Workers need shared storage, at the same path.")
    with closing(Worker(_threads_here())) as worker:
        return asdict(worker.run(task))


def _threads_here() -> int:
    """Share the machine's cores among the jobs that all of its workers may run at once.

    Even a lone job needs the number, or it would inherit the one BLAS thread that a nanny sets.
    """
    from dask.system import CPU_COUNT  # It heeds a container's quota.
    from distributed import get_client, get_worker
    from distributed.comm import get_address_host

    host, slots = get_address_host(get_worker().address), get_client().nthreads()
    at_once = sum(count for address, count in slots.items() if get_address_host(address) == host)
    return max(int(CPU_COUNT) // max(at_once, 1), 1)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise OnnxqError(
            "--scheduler needs Dask distributed, which is the cluster extra: "
            'run pip install ".[cluster]" in a clone of onnxq.'
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except Exception as error:  # Each transport has exceptions of its own.
        raise OnnxqError(
            scrubbed(f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. ")
            + "Start one with `dask scheduler`, and pass its address, such as tcp://HOST:8786."
        ) from None
    with client:
        yield client


def _outcome_of(future: Any) -> Outcome:
    from distributed import KilledWorker

    try:
        return Outcome(**future.result())
    except KilledWorker:
        reason = "Each worker that ran this job died, so Dask gave it up. Check their memory limit."
    except Exception as error:
        reason = (
            f"Dask could not run the job: {type(error).__name__}: {str(error).rstrip('.')}. "
            "Check that the scheduler runs, and that it and the workers have onnxq installed."
        )
    return Outcome(error=scrubbed(reason))


def _reason_to_give_up(
    client: Any, futures: Iterable[Any], address: str, patience_s: float
) -> str | None:
    """A lost connection cancels every future, and a scheduler without workers waits for ever."""
    if client.status != "running" or any(future.cancelled() for future in futures):
        return f"The scheduler at {address} is gone, or has cancelled the batch."
    with suppress(Exception):  # The next look will find the scheduler gone.
        if not client.nthreads():
            logger.warning("%s has no workers. Waiting %g s.", address, patience_s)
            try:
                client.wait_for_workers(1, patience_s)
            except TimeoutError:
                return f"{address} has no workers. Start some with `dask worker {address}`."
    return None
