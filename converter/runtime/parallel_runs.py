"""Tracing several samples at once: two on half of the cores each, or many through each slice.

Threads that share one layer wait for each other at its end. Those that have a sample each do not.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from itertools import islice
from typing import TypeVar

import onnx_ir as ir

from onnxq.passes.core.graph import subgraphs_of
from onnxq.passes.lower.seed_draws import draws
from onnxq.runtime import cores
from onnxq.runtime.providers import CPU
from onnxq.runtime.session import Runtime, is_large
from onnxq.runtime.tracer import Seen

T = TypeVar("T")

# Each lane holds a slice's tensors, so more would cost memory.
_PARALLEL_RUNS = 2
_FEWEST_RUNS = 16
# Each holds the tensors between two slices, and for a decoder the cache that it has made.
_RUNS_AT_ONCE = 16


def parallelism_for(model: ir.Model, runtime: Runtime, runs: int) -> tuple[int, int]:
    """Return the number of runs at once, and the threads of each; 0 leaves that to the runtime."""
    available = cores.share.get() or cores.available()
    # With loops or random draws, the order of the runs' steps would show in the result.
    is_ordered = any(draws(node) or any(subgraphs_of(node)) for node in model.graph)
    is_worthwhile = runs >= _FEWEST_RUNS and available >= _PARALLEL_RUNS and runtime.provider == CPU
    if is_ordered or not is_worthwhile or is_large(model):
        return 1, 0
    return _PARALLEL_RUNS, available // _PARALLEL_RUNS


def side_by_side(
    runs: Iterable[tuple[T, Iterator[Seen]]], at_once: int, pool: Executor
) -> Iterator[tuple[T, Seen]]:
    """Yield each step with its run's tag. If all have as many, each tensor comes in order."""
    waiting = iter(runs)
    for tag, run in waiting:
        yield from ((tag, seen) for seen in run)
        if at_once > 1:  # The first ran alone, since it loads the slices.
            break
    active: deque[tuple[T, Iterator[Seen], Future[Seen | None]]] = deque()
    while True:
        while len(active) < at_once and (further := next(waiting, None)):
            active.append((*further, pool.submit(_step, further[1])))
        if not active:
            return
        tag, run, step = active.popleft()
        if (seen := step.result()) is not None:
            active.append((tag, run, pool.submit(_step, run)))
            yield tag, seen


def slice_by_slice(runs: Iterable[tuple[T, Iterator[Seen]]]) -> Iterator[tuple[T, Seen]]:
    """Yield the first step of many runs, then the second of each, so that few slices are loaded."""
    waiting = iter(runs)
    while group := deque(islice(waiting, _RUNS_AT_ONCE)):
        while group:
            tag, run = group.popleft()
            if (seen := _step(run)) is not None:
                group.append((tag, run))
                yield tag, seen


def _step(run: Iterator[Seen]) -> Seen | None:
    return next(run, None)
