"""A model loaded in a host."""

import itertools
import logging
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir

from onnxq.io.atomic import explained
from onnxq.io.remote.transfers import Copies
from onnxq.io.save import needs_data_file, write_model
from onnxq.passes.core.graph import fed_inputs, name_of
from onnxq.passes.core.protos import stored_bytes
from onnxq.runtime import cores, timing
from onnxq.runtime.hosting.bisection import failing_node
from onnxq.runtime.hosting.host import Host, gist
from onnxq.runtime.hosting.wire import Arrays, Fields
from onnxq.runtime.hosting.worker import HostError, Worker
from onnxq.runtime.session import Session
from onnxq.runtime.verified_with import VerifiedWith

logger = logging.getLogger("onnxq")

# Far more than a runtime needs: the limit is there to end a hang.
_SECONDS, _SECONDS_PER_NODE, _SECONDS_PER_BYTE = 60, 0.05, 1e-6
# A bisection may meet the same hang ten times.
_PATIENCE_AFTER_FAILURE = 0.25
# Larger weights go in a file beside the model, which a runtime need not parse.
_MOST_INLINE_BYTES = 2**27
_numbers = itertools.count()


def is_portable(model: ir.Model) -> bool:
    """Tell whether its inputs and outputs are all arrays of numbers, as a host needs."""
    types = (value.type for value in (*fed_inputs(model), *model.graph.outputs))
    dtypes = (x.dtype.numpy() if isinstance(x, ir.TensorType) else np.dtype(object) for x in types)
    return all(x.isbuiltin == 1 and x.kind in "biuf" for x in dtypes)


class HostedSession(Session):
    """It loads on its first run, and raises `HostError`."""

    is_plain: ClassVar[bool] = True
    """Whether the host takes any graph, and keeps nothing from one run to the next."""

    def __init__(self, host: Host, model: ir.Model, label: str, **settings: Any) -> None:
        """`settings` go to the host's script."""
        super().__init__(model, label, VerifiedWith(host.name, host.start()[1]["version"]))
        self.facts: Fields = {}
        """What the host says of the loaded model."""
        self._host, self._model, self._settings = host, model, settings
        self._id, self._patience = next(_numbers), 1.0
        self._worker: Worker | None = None

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        outputs = self._ask(self.typed(feed))
        if lacking := [name for name in self.output_names if name not in outputs]:
            raise HostError(f"it gives no output named {lacking[0]}")
        return [outputs[name] for name in self.output_names]

    def load(self) -> Worker:
        if self._worker and self._worker.is_alive:
            return self._worker
        (worker, about), model = self._host.start(), self._model
        with explained(Path(tempfile.gettempdir())):
            path = Path(folder := Copies(), "model.onnx")
            is_split = needs_data_file(model, self._bytes > _MOST_INLINE_BYTES)
            write_model(model, path, path.with_suffix(".data") if is_split else None)
        # The runtime may keep the weights mapped from this folder.
        weakref.finalize(self, _close, worker, self._id, folder).atexit = False
        request = {"action": "load", "id": self._id, "path": str(path)}
        request |= {"threads": cores.share.get() or 0, **self._settings}
        self.facts = worker.ask(request, {}, self._limit_s)[0]
        note = self.facts.get("note", "")
        self.verified_with = VerifiedWith(self._host.name, about["version"], note=note)
        self._worker = worker
        return worker

    def like(self, model: ir.Model) -> "HostedSession":
        return HostedSession(self._host, model, self._label, **self._settings)

    def explain(self, error: HostError, feed: Mapping[str, Any] | None) -> str:
        """Return the runtime's message. Given the `feed`, find the node at fault too."""

        def fails(start: ir.Model) -> bool:
            names, part = {name_of(value) for value in start.graph.inputs}, self.like(start)
            part._patience = _PATIENCE_AFTER_FAILURE
            with suppress(HostError):
                return not part.run({name: x for name, x in (feed or {}).items() if name in names})
            return True

        text = f"{self._host.name} {self.verified_with.version} could not run {self._label}"
        if feed is None or not self.is_plain:
            return f"{text}: {gist(error)}."
        logger.info("%s. Looking for the node at fault.", text)
        if node := failing_node(self._model, fails):
            text += f", from the {node.op_type} {node.name or name_of(node.outputs[0])} on"
        return f"{text}: {gist(error)}."

    def _ask(self, feed: Arrays) -> Arrays:
        feed = {name: np.asarray(x) for name, x in feed.items()}
        worker, began = self.load(), time.perf_counter()
        # A runtime's threads fall asleep between requests, so a first run wakes them.
        runs = 2 if timing.is_timing.get() and self.is_plain else 1
        reply, outputs = worker.ask(
            {"action": "run", "id": self._id, "runs": runs}, feed, self._limit_s
        )
        timing.discount(time.perf_counter() - began - reply["seconds"])
        return outputs

    @property
    def _limit_s(self) -> float:
        size = _SECONDS_PER_NODE * len(self._model.graph)
        return (
            self._patience
            * self._host.slowness
            * (_SECONDS + size + _SECONDS_PER_BYTE * self._bytes)
        )

    @cached_property
    def _bytes(self) -> int:
        return stored_bytes(self._model)


def _close(worker: Worker, number: int, folder: Copies) -> None:
    with closing(folder):
        worker.close(number)
