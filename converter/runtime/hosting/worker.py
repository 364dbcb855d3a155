"""The process of a host, and what it said as it ended."""

import atexit
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnxq.runtime.hosting.wire import Arrays, Fields, receive, send

_LAST_WORDS_BYTES = 400


class HostError(RuntimeError):
    """The runtime refused, aborted or hung."""

    def __init__(self, reason: str, is_missing: bool = False) -> None:
        super().__init__(reason)
        self.is_missing = is_missing


class Worker:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log, self._turn = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._unused: list[int] = []
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
        )
        self._parent = os.getpid()
        atexit.register(self.stop)

    @property
    def is_alive(self) -> bool:
        return self._parent == os.getpid() and self._process.poll() is None

    def ask(self, request: Fields, feed: Arrays, limit_s: float) -> tuple[Fields, Arrays]:
        assert self._process.stdin is not None
        watch = threading.Timer(limit_s, self._process.kill)
        with self._turn:
            printed = self._log.seek(0, os.SEEK_END)
            try:
                watch.start()
                self._close_unused()
                send(self._process.stdin, request, feed)
                reply, outputs = receive(self._process.stdout)
            except (EOFError, OSError, ValueError) as error:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                is_late = watch.finished.wait(0.1)
                reason = f"it gave no answer in {limit_s:.0f} s" if is_late else self._end(printed)
                self.stop()
                raise HostError(reason) from error
            except BaseException:  # Its reply would go to the next request.
                self.stop()
                raise
            finally:
                watch.cancel()
        if reply.get("is_fatal"):
            self.stop()
        if "error" in reply:
            raise HostError(reply["error"], bool(reply.get("is_missing")))
        return reply, outputs

    def close(self, number: int) -> None:
        """Free a model. The garbage collector may call this in the middle of a request."""
        self._unused.append(number)
        if self.is_alive and self._turn.acquire(blocking=False):
            with suppress(OSError):
                self._close_unused()
            self._turn.release()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self._parent == os.getpid():
            self._process.kill()
            with suppress(OSError), self._process, self._log:
                pass

    def _close_unused(self) -> None:
        while self._unused and self._process.stdin:
            send(self._process.stdin, {"action": "close", "id": self._unused.pop()}, {})

    def _end(self, printed: int) -> str:
        self._log.seek(max(printed, self._log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        words, status = self._log.read().decode(errors="replace").strip(), self._process.returncode
        cause = signal.strsignal(-status) if status and status < 0 else f"status {status}"
        return f"it crashed ({cause})" + (f": {words}" if words else "")
