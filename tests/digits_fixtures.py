"""The demo's network and data, shared by the tests of whole conversions."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

DIGITS = Path(__file__).parent.parent / "models" / "digits.onnx"


def run(model, pixels):
    session = ort.InferenceSession(model.SerializeToString())
    return session.run(None, {"input": pixels})[0]


def sqnr_db(expected, actual):
    return 10 * np.log10(np.sum(expected**2.0) / np.sum((expected - actual) ** 2.0))


def operators(model):
    return [node.op_type for node in model.graph.node]


def stored_types(model):
    return {onnx.TensorProto.DataType.Name(t.data_type) for t in model.graph.initializer}


@cache
def pixels():
    """Return 400 of scikit-learn's digits, as the network takes them."""
    from sklearn.datasets import load_digits

    return np.round(load_digits().images[:400, None] * 255 / 16).astype(np.uint8)
