"""Latency of several models, measured so that they can be compared."""

import statistics
import time
from collections.abc import Callable, Sequence

Call = Callable[[], object]

_TURNS = 4
# The first runs of a turn find the caches full of the last model.
_SETTLE_S = 0.01
_discounted_s = 0.0


def discount(seconds: float) -> None:
    """Leave out of the running call's time what went into reaching another process."""
    global _discounted_s
    _discounted_s += seconds


def latency_ms(calls: Sequence[Call], budget_s: float = 1.0) -> list[float]:
    """Return each call's median time, spending about `budget_s` on each.

    They take turns, so that a change in the machine's load falls on all alike. A slow one gets a
    warm-up and one timed run, whatever the budget.
    """
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + budget_s * len(calls)
    settle_s = min(_SETTLE_S, budget_s / _TURNS / 2)
    for _ in range(_TURNS):
        for call, taken in zip(calls, times, strict=True):
            _repeat_for(call, settle_s)
            taken += _repeat_for(call, budget_s / _TURNS - settle_s)
        if time.perf_counter() > deadline:
            break
    return [1000 * statistics.median(taken) for taken in times]


def _repeat_for(call: Call, seconds: float) -> list[float]:
    """Run at least once, and return the time of each run."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter() - _discounted_s
        call()
        times.append(time.perf_counter() - _discounted_s - start)
    return times
