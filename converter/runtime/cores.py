"""The machine's cores: what they can do, how many a piece of work may use, and threads on them."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

share: ContextVar[int | None] = ContextVar("share", default=None)
"""Set where several jobs run at once. Without it, each library makes its own choice."""
# Each holds a few copies of a layer's weight, so more would cost memory.
_MOST_WORKERS = 8
# The limit holds for the whole process and only its own thread can lift it, so calls take turns.
_BLAS_TURN = threading.RLock()
# The instruction sets that decide which kernels run, as Linux names them on x86 and on Arm.
_VECTOR_FLAG = re.compile(r"\b(?:avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16)\w*")


def vector_flags() -> list[str]:
    """Only Linux tells them."""
    try:
        return sorted({*_VECTOR_FLAG.findall(Path("/proc/cpuinfo").read_text())})
    except OSError:
        return []


def available() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1


def _worker_count() -> int:
    return min(share.get() or available(), _MOST_WORKERS)


def of_a_worker() -> int:
    """Return the threads that each of the `workers` may start."""
    return max((share.get() or available()) // _MOST_WORKERS, 1)


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool. BLAS runs on one thread meanwhile, so it sums in one order and never spins."""
    pool = ThreadPoolExecutor(_worker_count())
    with _BLAS_TURN, threadpool_limits(1, "blas"):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def in_order(pool: Executor, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Do as `pool.map`, but let few results wait for a slow reader."""
    started = deque[Future[R]]()
    for item in items:
        started.append(pool.submit(work, item))
        if len(started) > 2 * _worker_count():
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
