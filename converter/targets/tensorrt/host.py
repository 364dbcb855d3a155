"""Serves TensorRT-RTX. It builds an engine on any machine, and runs it where there is a GPU."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from onnxq.runtime.hosting.wire import Arrays, Fields, serve

# An engine is built for the sizes of one feed.
_MOST_ENGINES = 8
_errors: list[str] = []


@cache
def _library() -> tuple[Any, Any, Any]:
    trt = import_module("tensorrt_rtx")

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def log(self, severity: Any, message: str) -> None:
            if severity in (self.Severity.INTERNAL_ERROR, self.Severity.ERROR):
                # The lack of a driver does not stop the builder.
                _errors.extend(x for x in message.splitlines() if "CUDA driver" not in x)

    return trt, (logger := Logger()), trt.Builder(logger)


def _cuda(function: str, *arguments: Any) -> Any:
    status, *results = getattr(import_module("cuda.bindings.driver"), function)(*arguments)
    if int(status):
        raise RuntimeError(f"{function} gave {status!r}")
    return results[0] if results else None


def _start() -> Fields:
    version = _library()[0].__version__
    try:
        _cuda("cuInit", 0)
        _cuda("cuCtxSetCurrent", _cuda("cuDevicePrimaryCtxRetain", _cuda("cuDeviceGet", 0)))
    except (ImportError, RuntimeError):
        return {"version": version, "has_gpu": False}
    return {"version": version, "has_gpu": True}


def _build(path: str, feed: Arrays, is_for_here: bool) -> Any:
    (trt, logger, builder), _errors[:] = _library(), []
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    if not (parser := trt.OnnxParser(network, logger)).parse_from_file(path):
        raise RuntimeError(" ".join(str(parser.get_error(n)) for n in range(parser.num_errors)))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    if not is_for_here:  # Blackwell has kernels for every format.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM120, 0)
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[feed[tensor.name].ravel().tolist()] * 3)
        if -1 in tensor.shape:
            profile.set_shape(tensor.name, *[feed[tensor.name].shape] * 3)
    config.add_optimization_profile(profile)
    if not (engine := builder.build_serialized_network(network, config)):
        raise RuntimeError(" ".join(_errors))
    return engine


class _Engines:
    def __init__(self, path: str, threads: int, runs: bool) -> None:
        """Unless it `runs`, a run is a build, and each output is the engine's size."""
        self._path, self._runs = path, runs
        self._built: dict[object, Any] = {}
        self._results: Arrays = {}
        self._addresses: dict[str, Any] = {}
        self._memory = ExitStack()
        self.facts: Fields = {}

    def prepare(self, feed: Arrays) -> Callable[[], object]:
        if not self._runs:
            self._results = {"size": np.array(_build(self._path, feed, False).nbytes)}
            return tuple
        trt, context = _library()[0], self._context_for(feed)
        engine, self._results = context.engine, {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                context.set_input_shape(name, feed[name].shape)
                address = self._allocate(array := feed[name])
                _cuda("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
                is_shape = engine.is_shape_inference_io(name)
                context.set_tensor_address(name, array.ctypes.data if is_shape else address)
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
                if -1 in (shape := tuple(context.get_tensor_shape(name))):
                    raise RuntimeError(f"the shape of {name} depends on the values")
                self._results[name] = np.empty(shape, trt.nptype(engine.get_tensor_dtype(name)))
                self._addresses[name] = self._allocate(self._results[name])
                context.set_tensor_address(name, self._addresses[name])

        def run() -> None:
            if not context.execute_async_v3(0):
                raise RuntimeError(" ".join(_errors))
            _cuda("cuCtxSynchronize")

        return run

    def outputs(self) -> Arrays:
        with self._memory:
            for name, address in self._addresses.items():
                array = self._results[name]
                _cuda("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        return self._results

    def _allocate(self, array: Any) -> int:
        address = _cuda("cuMemAlloc", max(array.nbytes, 1))
        self._memory.callback(_cuda, "cuMemFree", address)
        return int(address)

    def _context_for(self, feed: Arrays) -> Any:
        if (sizes := tuple(x.shape for x in feed.values())) not in self._built:
            if len(self._built) == _MOST_ENGINES:
                raise RuntimeError(f"the samples come in over {_MOST_ENGINES} sizes")
            trt, logger, _ = _library()
            runtime = trt.Runtime(logger)
            if not (engine := runtime.deserialize_cuda_engine(_build(self._path, feed, True))):
                raise RuntimeError(" ".join(_errors))
            self._built[sizes] = runtime, engine, engine.create_execution_context()
        return self._built[sizes][-1]


if __name__ == "__main__":
    serve(_start, _Engines)
