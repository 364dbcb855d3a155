"""Latency of several sessions, measured so that they can be compared."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from onnxq.runtime.session import Session

_TURNS = 4
# A session's threads spin for a while after its last run, and slow whichever runs next.
_SETTLE_S = 0.06


def latency_ms(
    sessions: Sequence[Session], feed: Mapping[str, Any], budget_s: float = 1.0
) -> list[float]:
    """Return each session's median time for `feed`, spending about `budget_s` on each.

    Sessions take turns, so that a change in the machine's load falls on all alike. A slow model
    gets a warm-up and one timed run, whatever the budget.
    """
    times: list[list[float]] = [[] for _ in sessions]
    deadline = time.perf_counter() + budget_s * len(sessions)
    settle_s = min(_SETTLE_S, budget_s / _TURNS / 2)
    for _ in range(_TURNS):
        for session, taken in zip(sessions, times, strict=True):
            _run_for(session, feed, settle_s)
            taken += _run_for(session, feed, budget_s / _TURNS - settle_s)
        if time.perf_counter() > deadline:
            break
    return [1000 * statistics.median(taken) for taken in times]


def _run_for(session: Session, feed: Mapping[str, Any], seconds: float) -> list[float]:
    """Run at least once, and return the time of each run."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        session.run(feed)
        times.append(time.perf_counter() - start)
    return times
