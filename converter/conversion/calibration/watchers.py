"""Handing each tensor of a run to the collectors that watch it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from onnxq.conversion.calibration.collector import Collector
from onnxq.data.padding import without_padding
from onnxq.passes.core.graph import Array
from onnxq.runtime.sharing import State
from onnxq.runtime.tracer import Seen

# Below this many values, handing a tensor to a thread costs more than the work.
_WORTH_A_THREAD = 2**14
# The model runs on while so many bytes of its tensors wait for their collectors.
_MOST_WAITING_BYTES = 2**23
_WITH_PADDING = ("ranges", "profiles", "variances", "row_peaks")

_quietly = np.errstate(all="ignore")


class Watchers:
    """Takes each collector after its kind and its key, as `Statistics.entries` yields them."""

    def __init__(
        self, entries: Iterable[tuple[str, Any, Collector]], channels_first: Collection[str]
    ) -> None:
        self._channels_first = channels_first
        self._of_all: dict[str, list[Collector]] = defaultdict(list)
        self._of_tokens: dict[str, list[Collector]] = defaultdict(list)
        self._places: dict[int, tuple[str, str, Collector]] = {}
        for kind, key, collector in entries:
            name = key if isinstance(key, str) else key[0]
            if id(collector) not in self._places:
                self._places[id(collector)] = name, repr((kind, key)), collector
                (self._of_all if kind in _WITH_PADDING else self._of_tokens)[name].append(collector)
        self.padded: set[str] = set()
        """The tensors from which padded tokens were left out."""
        self._waiting: dict[str, tuple[Future[None], int]] = {}
        self._waiting_bytes = 0

    @property
    def names(self) -> set[str]:
        """The tensors that some collector still needs."""
        return {name for by in (self._of_all, self._of_tokens) for name in by if by[name]}

    def labels(self) -> dict[str, int]:
        """Tell each collector by its place and its settings. Call it before any is fed."""
        return {
            repr((place, [x.shape or x.item() for x in collector.state().values()])): number
            for number, (_, place, collector) in self._places.items()
        }

    def states(self, labels: Mapping[str, int]) -> Iterator[tuple[str, State]]:
        for label, number in labels.items():
            name, _, collector = self._places[number]
            is_padded = name in self.padded and self._watches_tokens(name, collector)
            yield label, {**collector.state(), "is_padded": np.array(is_padded)}

    def restore(self, number: int, state: State) -> None:
        """Fill a collector, which is then fed no more."""
        name, _, collector = self._places[number]
        collector.restore(state)
        if state["is_padded"]:
            self.padded.add(name)
        by_name = self._of_tokens if self._watches_tokens(name, collector) else self._of_all
        by_name[name] = [other for other in by_name[name] if other is not collector]

    def follow(self, steps: Iterable[tuple[Array | None, Seen]], pool: Executor) -> None:
        """Take each step with its real tokens. Large tensors are shown in threads, in order."""
        show = _quietly(self.show)
        for tokens, seen in steps:
            for name, values in seen.items():
                if name in self._waiting:
                    self._wait_for(name)
                if getattr(values, "size", 0) < _WORTH_A_THREAD:
                    self.show(name, values, tokens)
                elif self._of_all.get(name) or self._of_tokens.get(name):
                    self._waiting[name] = pool.submit(show, name, values, tokens), values.nbytes
                    self._waiting_bytes += values.nbytes
            while self._waiting_bytes > _MOST_WAITING_BYTES:
                self._wait_for(next(iter(self._waiting)))

    def finish(self, pool: Executor) -> None:
        for name in list(self._waiting):
            self._wait_for(name)
        list(pool.map(_quietly(lambda place: place[2].flush()), self._places.values()))

    def show(self, name: str, values: Any, tokens: Array | None) -> None:
        if not isinstance(values, np.ndarray) or values.dtype != np.float32:
            return
        for collector in self._of_all.get(name, ()):
            collector.add(values)
        if collectors := self._of_tokens.get(name):
            real = without_padding(values, None if name in self._channels_first else tokens)
            if real is not values:
                self.padded.add(name)
            for collector in collectors:
                collector.add(real)

    def _watches_tokens(self, name: str, collector: Collector) -> bool:
        return any(other is collector for other in self._of_tokens.get(name, ()))

    def _wait_for(self, name: str) -> None:
        shown, size = self._waiting.pop(name)
        self._waiting_bytes -= size
        shown.result()
