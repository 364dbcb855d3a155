"""Threads for NumPy work, whose results do not depend on how many there are."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from onnxq.runtime import cores

# Each holds a few copies of a layer's weight, so more would cost memory.
_MOST_WORKERS = 8


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool. BLAS runs on one thread meanwhile, so it sums in one order and never spins."""
    pool = ThreadPoolExecutor(min(cores.share.get() or cores.available(), _MOST_WORKERS))
    with threadpool_limits(1, "blas"):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
