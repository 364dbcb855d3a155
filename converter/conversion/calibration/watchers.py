"""Handing each tensor of a run to the collectors that watch it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import Executor, Future
from itertools import chain
from typing import Any, NamedTuple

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


class _Watcher(NamedTuple):
    tensor: str
    place: str
    """Its kind and its key in the statistics."""
    collector: Collector
    skips_padding: bool


class Watchers:
    """Takes each collector after its kind and its key, as `Statistics.entries` yields them."""

    def __init__(
        self, entries: Iterable[tuple[str, Any, Collector]], channels_first: Collection[str]
    ) -> None:
        self._channels_first = channels_first
        self._by_tensor: dict[str, list[_Watcher]] = defaultdict(list)
        for kind, key, collector in entries:
            name = key if isinstance(key, str) else key[0]
            if not any(x.collector is collector for x in self._by_tensor[name]):
                watcher = _Watcher(name, repr((kind, key)), collector, kind not in _WITH_PADDING)
                self._by_tensor[name].append(watcher)
        self.padded: set[str] = set()
        """The tensors from which padded tokens were left out."""
        self._waiting: dict[str, tuple[Future[None], int]] = {}
        self._waiting_bytes = 0

    @property
    def names(self) -> set[str]:
        """The tensors that some collector still needs."""
        return {name for name, watchers in self._by_tensor.items() if watchers}

    def labels(self) -> dict[str, _Watcher]:
        """Tell each collector by its place and its settings. Call it before any is fed."""
        return {
            repr((x.place, [part.shape or part.item() for part in x.collector.state().values()])): x
            for x in chain.from_iterable(self._by_tensor.values())
        }

    def state_of(self, watcher: _Watcher) -> State:
        is_padded = watcher.skips_padding and watcher.tensor in self.padded
        return {**watcher.collector.state(), "is_padded": np.array(is_padded)}

    def restore(self, watcher: _Watcher, state: State) -> None:
        """Fill a collector, which is then fed no more."""
        watcher.collector.restore(state)
        if state["is_padded"]:
            self.padded.add(watcher.tensor)
        self._by_tensor[watcher.tensor].remove(watcher)

    def follow(self, steps: Iterable[tuple[Array | None, Seen]], pool: Executor) -> None:
        """Take each step with its real tokens. Large tensors are shown in threads, in order."""
        show = _quietly(self.show)
        for tokens, seen in steps:
            for name, values in seen.items():
                if name in self._waiting:
                    self._wait_for(name)
                if getattr(values, "size", 0) < _WORTH_A_THREAD:
                    self.show(name, values, tokens)
                elif self._by_tensor.get(name):
                    self._waiting[name] = pool.submit(show, name, values, tokens), values.nbytes
                    self._waiting_bytes += values.nbytes
            while self._waiting_bytes > _MOST_WAITING_BYTES:
                self._wait_for(next(iter(self._waiting)))

    def finish(self, pool: Executor) -> None:
        for name in list(self._waiting):
            self._wait_for(name)
        watchers = chain.from_iterable(self._by_tensor.values())
        list(pool.map(_quietly(lambda x: x.collector.flush()), watchers))

    def show(self, name: str, values: Any, tokens: Array | None) -> None:
        if not isinstance(values, np.ndarray) or values.dtype != np.float32:
            return
        watchers, real = self._by_tensor.get(name, []), values
        if any(x.skips_padding for x in watchers):
            real = without_padding(values, None if name in self._channels_first else tokens)
        if real is not values:
            self.padded.add(name)
        for watcher in watchers:
            watcher.collector.add(real if watcher.skips_padding else values)

    def _wait_for(self, name: str) -> None:
        shown, size = self._waiting.pop(name)
        self._waiting_bytes -= size
        shown.result()
