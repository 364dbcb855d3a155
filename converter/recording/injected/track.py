"""An even, bounded sample of one model's feeds in one process, written as it is taken.

Each call gets a priority from 0 to 1, and the sample is the calls with the lowest. So it is even
however long the program runs, and the samples of several processes can be joined. The calls of a
stream share a priority with their neighbours, and so stay together.

Calls of like priority are added to one log, which is deleted whole once the lower ones suffice.
An entry of a log is a line of JSON, and then the bytes of the inputs.
"""

from __future__ import annotations

import json
import math
import os
import threading
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from .identity import Identity
from .values import Value

MOST_BYTES = 2**28
MOST_FEEDS = 640
"""What an accuracy budget can use."""
MOST_STEPS = 2048
LOG_SUFFIX, PROBLEM_SUFFIX = ".log", ".problem"
LEAST_SHARE_OF_STEPS = 1 / 4
"""In a stream, at least so many of the calls take what an earlier one gave."""

_STEPS_TOGETHER, _FEWEST_PARTS = 128, 8
_LOGS_PER_HALVING = 4
# Repeats never fill the sample, so the calls that are looked at have a limit of their own.
_MOST_LOOKED_AT, _LEAST_COST_OF_REPEAT = 2 * MOST_BYTES, 2**16
# Leaps by the golden ratio leave no wide gap, and fall into step with no period of the program.
_LEAP = (math.sqrt(5) - 1) / 2
_APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Track:
    def __init__(self, folder: str, model: Identity, name: str) -> None:
        self._folder, self._model, self._name = folder, "-".join(model), name
        self._writer = f"{time.time_ns():x}-{os.getpid():x}"
        self._lock = threading.RLock()
        self._calls, self._together, self._left = 0, 1, 0
        self._priority, self._threshold = 0.0, 1.0
        self._looked_at = self._cost_looked_at = self._taken = self._steps = 0
        self._priorities: dict[int, float] = {}
        self._states: set[int] = set()
        self._costs: dict[int, int] = {}

    def draw(self) -> tuple[int, float] | None:
        """Return the call's number and priority if it is wanted. A race here does no harm."""
        self._calls += 1
        self._left -= 1
        if self._left <= 0:
            self._left, self._priority = self._together, (self._priority + _LEAP) % 1
        return (self._calls, self._priority) if self._priority < self._threshold else None

    def keep(
        self, call: int, priority: float, feed: Mapping[str, Value], states: Mapping[str, int]
    ) -> None:
        """`states` has the checksums of the outputs that may come back."""
        inputs = {name: (x.dtype, x.shapes, len(x.content), x.crc) for name, x in feed.items()}
        contents = [x.content for x in feed.values()]
        key, size = zlib.crc32(repr(inputs).encode()), sum(map(len, contents))
        if size > MOST_BYTES:
            raise ValueError(f"a feed is over the limit of {MOST_BYTES >> 20} MiB")
        with self._lock:
            if not self._looked_at:  # So that many short processes do not all have the same.
                priority = self._priority = key / 2**32
            cost = max(size, MOST_BYTES // (MOST_STEPS if self._is_stream else MOST_FEEDS))
            if self._priorities.get(key, 1) >= self._threshold:
                self._priorities[key] = priority
                self._follow({x.crc for x in feed.values()}, set(states.values()), size)
                head = [self._name, call, priority, cost, key, inputs, states]
                self._add(priority, cost, b"".join([json.dumps(head).encode(), b"\n", *contents]))
            else:
                cost = max(size, _LEAST_COST_OF_REPEAT)
            self._looked_at += 1
            self._cost_looked_at += cost
            cost_of_all = self._calls * self._cost_looked_at / self._looked_at
            self._threshold = min(self._threshold, _MOST_LOOKED_AT / cost_of_all)

    def note(self, error: Exception) -> None:
        """Leave the reason for onnxq to tell, since the program's own output must not change."""
        # A log that was cut short can take no more, and other faults are likely to come again.
        self._threshold *= 0 if isinstance(error, OSError) else 0.99
        reason = getattr(error, "strerror", None) or error
        file = Path(self._folder, self._model + PROBLEM_SUFFIX)
        file.write_text(f"Some feeds of {self._name} were not recorded: {reason}.", "utf-8")

    @property
    def _is_stream(self) -> bool:
        return self._steps > LEAST_SHARE_OF_STEPS * self._taken

    def _follow(self, inputs: set[int], outputs: set[int], size: int) -> None:
        self._taken += 1
        self._steps += not inputs.isdisjoint(self._states)
        self._states |= outputs - inputs
        fitting = MOST_BYTES // _FEWEST_PARTS // max(size, 1)
        self._together = min(max(fitting, 2), _STEPS_TOGETHER) if self._is_stream else 1

    def _add(self, priority: float, cost: int, entry: bytes) -> None:
        level = int(-_LOGS_PER_HALVING * math.log2(priority or 1e-12))
        # No file stays open, as a program may close or count its descriptors.
        log = os.open(self._log(level), _APPENDING, 0o600)
        try:
            if os.write(log, entry) != len(entry):
                raise OSError("the disk is full")
        finally:
            os.close(log)
        self._costs[level] = self._costs.get(level, 0) + cost
        while sum(self._costs.values()) - self._costs[min(self._costs)] >= MOST_BYTES:
            top = min(self._costs)
            del self._costs[top]
            self._threshold = min(self._threshold, 2 ** (-(top + 1) / _LOGS_PER_HALVING))
            Path(self._log(top)).unlink(missing_ok=True)

    def _log(self, level: int) -> str:
        return f"{self._folder}/{self._model}.{self._writer}.{level}{LOG_SUFFIX}"
