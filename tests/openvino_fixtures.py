"""OpenVINO on this CPU, for the tests that need the real runtime."""

import os
from functools import cache

import pytest

_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")


@cache
def _core():
    # Importing it would report the use.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return pytest.importorskip("openvino", reason="needs openvino, from the dev extra").Core()


def compiled(model):
    """Some CPUs would otherwise compute the float nodes in 16 bits."""
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return _core().compile_model(_core().read_model(model.SerializeToString()), "CPU", settings)


def layer_types(runnable):
    """Return the type of the kernel that each layer got, such as u8."""
    facts = [node.get_rt_info() for node in runnable.get_runtime_model().get_ordered_ops()]
    layers = [fact for fact in facts if fact["layerType"].astype(str) in _LAYERS]
    return [fact["runtimePrecision"].astype(str) for fact in layers]
