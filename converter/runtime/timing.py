"""Latency of several models, measured so that they can be compared."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context

import numpy as np

Call = Callable[[], object]

# A shorter run is mostly the runtime's own overhead.
TELLING_MS = 0.2
_TURNS = 10
_LEAST_S = 1e-9
_discounted_s = 0.0
is_timing = ContextVar("is_timing", default=False)


def discount(seconds: float) -> None:
    """Leave out of the running call's time what went into reaching another process."""
    global _discounted_s
    _discounted_s += seconds


def latency_ms(calls: Sequence[Call], budget_s: float = 1.0) -> list[float]:
    """Return each call's usual time, spending about `budget_s` on each.

    They take turns, and a turn counts relative to its neighbours, so that a change in the machine's
    load falls on all alike. A slow one gets a warm-up and one timed run, whatever the budget.
    """
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + budget_s * len(calls)
    while not rounds or (len(rounds) < _TURNS and time.perf_counter() < deadline):
        rounds.append([copy_context().run(_turn, call, budget_s / _TURNS) for call in calls])
    times = np.log(np.maximum(rounds, _LEAST_S))
    pace = times.mean(axis=1, keepdims=True)
    return [1000 * math.exp(x + np.median(pace)) for x in np.median(times - pace, axis=0)]


def _turn(call: Call, seconds: float) -> float:
    is_timing.set(True)
    call()  # It finds the caches full of the last model.
    return statistics.median(_repeat_for(call, seconds))


def _repeat_for(call: Call, seconds: float) -> list[float]:
    """Run at least once, and return the time of each run."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter() - _discounted_s
        call()
        times.append(time.perf_counter() - _discounted_s - start)
    return times
