"""The messages between onnxq and a host: a line of JSON, and then the bytes of its arrays.

A host imports this, so it needs nothing but NumPy.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import IO, Any, Protocol

import numpy as np

Arrays = dict[str, Any]
Fields = dict[str, Any]


def send(stream: IO[bytes], fields: Fields, arrays: Mapping[str, Any]) -> None:
    listed = [[name, x.dtype.name, x.shape] for name, x in arrays.items()]
    stream.write(json.dumps(fields | {"arrays": listed}).encode() + b"\n")
    for array in arrays.values():
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: Any) -> tuple[Fields, Arrays]:
    """Raise `EOFError` if the other side has ended."""
    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    fields = json.loads(line)
    arrays = {name: np.empty(shape, dtype) for name, dtype, shape in fields.pop("arrays")}
    for array in arrays.values():
        if stream.readinto(array.reshape(-1).view(np.uint8)) < array.nbytes:
            raise EOFError
    return fields, arrays


class Loaded(Protocol):
    """A model in a host."""

    facts: Fields
    """A `note` says how it runs."""

    def prepare(self, feed: Arrays) -> Callable[[], object]:
        """Return the call that runs it, which alone is timed."""

    def outputs(self) -> Arrays: ...


def serve(start: Callable[[], Fields], load: Callable[..., Loaded]) -> None:
    """Answer until onnxq ends. `start` imports the runtime, and returns its `version`."""
    replies, models = os.fdopen(os.dup(1), "wb"), dict[int, Loaded]()
    os.dup2(2, 1)  # Runtimes print.
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()

    def answer(action: str, feed: Arrays, id: int = 0, **settings: Any) -> tuple[Fields, Arrays]:
        if action == "start":
            return start(), {}
        if action == "load":
            models[id] = load(**settings)
            return models[id].facts, {}
        run, began = models[id].prepare(feed), 0.0
        for _ in range(settings["runs"]):
            began = time.perf_counter()
            run()
        return {"seconds": time.perf_counter() - began}, models[id].outputs()

    while True:
        try:
            request, feed = receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # A runtime's own clean-up may hang or crash.
        if request["action"] == "close":
            models.pop(request["id"], None)
            continue
        try:
            reply = answer(feed=feed, **request)
        except Exception as error:  # Runtimes' exceptions share no other base.
            reply = {"error": str(error), "is_missing": isinstance(error, ModuleNotFoundError)}, {}
        send(replies, *reply)


def _end_with(parent: int) -> None:
    """A runtime that hangs would outlive an onnxq that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)
