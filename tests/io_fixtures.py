"""Tiny models and data for the tests of reading, writing and scoring."""

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

from onnxq.data.batches import read_batches
from onnxq.data.inputs import InputSpec

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'


def spec(name="x", dtype="float32", shape=(None, 3)):
    return InputSpec(name, np.dtype(dtype), shape)


PIXELS = spec("input", "uint8", (None, 3, 8, 8))


def parsed(text, **weights):
    model = parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def linear(weight, batch="N"):
    """Return y = x @ weight."""
    rows, columns = weight.shape
    return parsed(
        f"g (float[{batch},{rows}] x) => (float[{batch},{columns}] y) {{ y = MatMul(x, w) }}",
        w=weight.astype(np.float32),
    )


def random_weight(seed=0, shape=(64, 32)):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def colour_classifier():
    """Return a model whose class is the strongest of red, green and blue."""
    return parsed("""g (uint8[N,3,8,8] input) => (float[N,3] output) {
        floats = Cast<to=1>(input)
        means = GlobalAveragePool(floats)
        output = Flatten(means)
    }""")


def save_split(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def save_colour(path, channel):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), tuple(200 * (c == channel) for c in range(3))).save(path)


def read_all(data, *inputs, **options):
    return list(read_batches(data, inputs or [spec()], **options))


def joined(batches, name="x"):
    return np.concatenate([batch.feed[name] for batch in batches])


def labels_of(batches):
    return np.concatenate([batch.labels for batch in batches]).tolist()
