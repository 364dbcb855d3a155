"""A host: a script that serves another runtime, and how to start it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from onnxq.runtime.hosting.wire import Fields
from onnxq.runtime.hosting.worker import HostError, Worker

# Far more than any of them needs: the limit is there to end a hang.
_START_S = 120
# onnxq reports nothing to anyone, and so neither may the runtimes that it starts.
_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_started: dict[object, tuple[Worker, Fields] | HostError] = {}


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    script: Path
    """For this Python, or for Node.js."""
    install: str
    """The command that installs the runtime."""
    slowness: float = 1
    """How many times the usual time it may take before it counts as hung."""

    def start(self) -> tuple[Worker, Fields]:
        """Return its process, which is kept for later models, and what it says of itself."""
        # Node.js looks for packages from the working folder.
        places = (Path.cwd(), os.environ.get("NODE_PATH")) if self._is_for_node else ()
        found = _started.get(key := (self, *places))
        if found is None or (isinstance(found, tuple) and not found[0].is_alive):
            found = _started[key] = self._started()
        if isinstance(found, HostError):
            raise HostError(str(found), found.is_missing)
        return found

    def lack(self) -> str:
        """Return what the user must do to have it, or the empty string if it starts."""
        try:
            self.start()
        except HostError as error:
            if error.is_missing:
                return f"`{self.install}` adds {self.name}"
            return f"{self.name} does not start: {gist(error)}"
        return ""

    @property
    def _is_for_node(self) -> bool:
        return self.script.suffix == ".mjs"

    def _started(self) -> tuple[Worker, Fields] | HostError:
        command = [shutil.which("node") or "node"] if self._is_for_node else [sys.executable, "-P"]
        try:
            worker = Worker([*command, str(self.script)], _QUIET)
        except OSError as error:
            return HostError(f"{command[0]}: {error.strerror}")
        try:
            return worker, worker.ask({"action": "start"}, {}, _START_S)[0]
        except HostError as error:
            worker.stop()
            return error


def gist(error: HostError) -> str:
    """Strip temporary paths and C++ locations from a runtime's message."""
    text = " ".join(str(error).split())
    text = re.sub(r"(Exception from |at )?\S+\.(cc|h|hpp|cpp):\d+:? ?", "", text)
    text = re.sub(r"\S+[/\\]model\.onnx", "the file", text)
    return text[:600].strip().rstrip(".")
