"""How many of the machine's cores a piece of work may use."""

import os
from contextvars import ContextVar

share: ContextVar[int | None] = ContextVar("share", default=None)
"""Set where several jobs run at once. Without it, each library makes its own choice."""


def available() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1
