"""Serves OpenVINO's CPU device, with the settings that a user's program gets by default."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from onnxq.runtime.hosting.wire import Arrays, Fields, serve

_FLOAT_NAMES = {"bf16": "bfloat16", "f16": "float16"}


@cache
def _core() -> Any:
    # Its converter reports each import to Intel.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    return import_module("openvino").Core()


def _start() -> Fields:
    return {"version": _core() and import_module("openvino").get_version().partition("-")[0]}


def _kernel_of(node: Any) -> tuple[str, str, list[int]]:
    """Return its kind, the type that it computes in, and the bits of its inputs."""
    kind, own = (node.get_rt_info()[key].astype(str) for key in ("layerType", "runtimePrecision"))
    return kind, own, [x.get_element_type().bitwidth for x in node.inputs()]


class _Compiled:
    def __init__(self, path: str, threads: int, **settings: Any) -> None:
        settings |= {"INFERENCE_NUM_THREADS": threads} if threads else {}
        self._model = _core().compile_model(path, "CPU", settings)
        self._request = self._model.create_infer_request()
        kinds = [*map(_kernel_of, self._model.get_runtime_model().get_ordered_ops())]
        narrow = next((_FLOAT_NAMES[x] for _, x, _ in kinds if x in _FLOAT_NAMES), None)
        self.facts: Fields = {
            "note": f"which computes in {narrow} on this CPU" if narrow else "",
            "kernels": kinds,
        }

    def prepare(self, feed: Arrays) -> Callable[[], object]:
        """It drops an input that nothing reads."""
        ports = {x: x.get_names() & feed.keys() for x in self._model.inputs}
        given = {port: feed[min(names)] for port, names in ports.items() if names}
        return partial(self._request.infer, given, share_outputs=True)

    def outputs(self) -> Arrays:
        results = zip(self._model.outputs, self._request.output_tensors, strict=True)
        return {name: np.asarray(x.data) for port, x in results for name in port.get_names()}


if __name__ == "__main__":
    serve(_start, _Compiled)
