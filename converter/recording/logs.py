"""Joining the logs of a program's processes into one bounded sample for each model."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from onnxq.recording.injected.track import (
    LEAST_SHARE_OF_STEPS,
    LOG_SUFFIX,
    MOST_BYTES,
    PROBLEM_SUFFIX,
)

# Repeats among the processes are found only at the end, so there is room for some until then.
_MOST_LOGGED_BYTES = 2 * MOST_BYTES


@dataclass(frozen=True)
class Entry:
    """One call in a log. From `name` on, the fields are those that `Track` writes."""

    log: Path
    offset: int
    name: str
    call: int
    priority: float
    cost: int
    key: int
    inputs: dict[str, tuple[str, Any, int, int]]
    """The type, shapes, size and checksum of each."""
    outputs: dict[str, int]

    @property
    def size(self) -> int:
        return sum(size for _, _, size, _ in self.inputs.values())

    @property
    def checksums(self) -> dict[str, int]:
        return {name: crc for name, (*_, crc) in self.inputs.items()}

    @property
    def turn(self) -> tuple[str, int]:
        return self.log.suffixes[0], self.call

    def content(self) -> bytes:
        with self.log.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


def logs_by_model(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for log in sorted(folder.glob(f"*{LOG_SUFFIX}")):
        found[log.name.partition(".")[0]].append(log)
    return found


def problems_in(folder: Path) -> list[str]:
    texts = (x.read_text("utf-8", "replace") for x in sorted(folder.glob(f"*{PROBLEM_SUFFIX}")))
    return [*filter(None, texts)]


def prune(folder: Path) -> None:
    """Each process bounds only its own logs, and there may be any number of processes."""
    for logs in logs_by_model(folder).values():
        size = 0
        for log in sorted(logs, key=lambda log: -int(log.suffixes[1][1:])):
            with suppress(OSError):  # Its writer may have deleted it.
                if size < _MOST_LOGGED_BYTES:
                    size += log.stat().st_size
                else:
                    log.unlink()


def sample_of(logs: list[Path]) -> list[Entry]:
    """Return the distinct feeds of the lowest priority that fit, in the order of their calls."""
    distinct: dict[int, Entry] = {}
    for entry in sorted((x for log in logs for x in _entries(log)), key=lambda x: x.priority):
        distinct.setdefault(entry.key, entry)
    costs = accumulate(entry.cost for entry in distinct.values())
    kept = (x for x, cost in zip(distinct.values(), costs, strict=True) if cost <= MOST_BYTES)
    return sorted(kept, key=lambda entry: entry.turn)


def states_of(calls: list[Entry]) -> dict[str, str]:
    """Return each input that the program fed from an output of an earlier call, with that one."""
    makers: dict[int, str] = {}
    pairs = Counter[tuple[str, str]]()
    for call in calls:
        fed = call.checksums
        pairs.update((name, makers[crc]) for name, crc in fed.items() if crc in makers)
        makers |= {crc: name for name, crc in call.outputs.items() if crc not in fed.values()}
    least = LEAST_SHARE_OF_STEPS * len(calls)
    return dict(pair for pair, count in reversed(pairs.most_common()) if count > least)


def streams_of(calls: list[Entry], states: dict[str, str]) -> list[list[Entry]]:
    """Put each call after the one whose states it took, however the program mixed its streams."""
    streams: list[list[Entry]] = []
    by_last_states: dict[tuple[int | None, ...], list[Entry]] = {}
    for call in calls:
        if not (stream := by_last_states.pop(tuple(map(call.checksums.get, states)), [])):
            streams.append(stream)
        stream.append(call)
        if (made := tuple(map(call.outputs.get, states.values()))) and None not in made:
            by_last_states[made] = stream
    return streams


def _entries(log: Path) -> Iterator[Entry]:
    """The last one is cut short if its writer was killed, or the disk was full."""
    with suppress(OSError, ValueError, TypeError), log.open("rb") as file:
        end = log.stat().st_size
        while (line := file.readline()).endswith(b"\n"):
            entry = Entry(log, file.tell(), *json.loads(line))
            if file.seek(entry.size, 1) <= end:
                yield entry
