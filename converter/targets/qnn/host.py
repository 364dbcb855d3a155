"""Serves Qualcomm's NPU, which on x86 is its simulator. No node may fall back to the CPU."""

import platform
from collections.abc import Callable
from importlib import import_module

import onnxruntime as ort

from onnxq.runtime.hosting.wire import Arrays, Fields, serve

_ERRORS_ONLY = 3


def _start() -> Fields:
    qnn = import_module("onnxruntime_qnn")
    ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    return {"version": qnn.__version__}


class _Session:
    def __init__(self, path: str, threads: int, **settings: str) -> None:
        qnn, options = import_module("onnxruntime_qnn"), ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings |= {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
        devices = [x for x in ort.get_ep_devices() if x.ep_name == qnn.get_ep_name()]
        options.add_provider_for_devices(devices, settings)
        self._inner = ort.InferenceSession(path, options, enable_fallback=False)
        self._results: Arrays = {}
        is_simulated = platform.machine().lower() in ("x86_64", "amd64")
        self.facts: Fields = {"note": "on the simulator of its NPU" if is_simulated else ""}

    def prepare(self, feed: Arrays) -> Callable[[], object]:
        names = [x.name for x in self._inner.get_outputs()]
        return lambda: self._results.update(zip(names, self._inner.run(None, feed), strict=True))

    def outputs(self) -> Arrays:
        return self._results


if __name__ == "__main__":
    serve(_start, _Session)
