"""A Chrome trace of a few steps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from onnxq.io.atomic import replacing

logger = logging.getLogger("onnxq")

# A trace of more steps is too large to open. The first step is slow, and so is left out.
_TRACED_STEPS = 3


@contextmanager
def profiled(path: Path | None, steps: int) -> Iterator[Callable[[], None]]:
    """Yield what to call after each of the `steps` that are to come."""
    if path is None or not steps:
        if path:
            logger.warning("No step is left to trace, so %s is not written.", path)
        yield lambda: None
        return

    def write(trace: profiler.profile) -> None:
        with replacing(path) as scratch:
            trace.export_chrome_trace(str(scratch))
        logger.info("Wrote the trace %s. Open it in chrome://tracing or Perfetto.", path)

    skipped = min(steps - 1, 1)
    traced = min(steps - skipped, _TRACED_STEPS)
    timing = profiler.schedule(wait=0, warmup=skipped, active=traced, repeat=1)
    with profiler.profile(schedule=timing, on_trace_ready=write) as trace:
        yield trace.step
