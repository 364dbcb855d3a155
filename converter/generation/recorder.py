"""Recording what a program feeds one of its graphs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onnxq.data.batches import Batch
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Feed
from onnxq.runtime.session import Session


class _StopError(Exception):
    """The program has fed the graph, and need not go on."""


class Recorder:
    """Stands in for a session. Only the runs inside a `with` block are recorded."""

    def __init__(self, session: Session) -> None:
        self.feeds: Spool[Batch] = Spool()
        self._session = session
        self._is_on = self._stops = False

    @contextmanager
    def recording(self, *, stops: bool = False) -> Iterator[None]:
        """With `stops`, the block ends at the graph's first feed, which saves running the rest."""
        self._is_on, self._stops = True, stops
        with suppress(_StopError):
            yield
        self._is_on = False

    def named(self, feed: Feed) -> dict[str, Any]:
        if self._is_on:
            self.feeds.append(Batch(feed, 1))
            if self._stops:
                raise _StopError
        return self._session.named(feed)
