import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from fixtures.passes import build, check, check_untouched, serialized

from onnxq.targets.web.passes.widen_int4 import WidenInt4


def graph(shape, dtype=ml_dtypes.int4):
    points = np.resize(np.arange(-8, 8), shape).astype(dtype)
    return build("(float[7] x) => (y) {w = Cast<to=1>(points) y = Mul(x, w)}", points=points)


@pytest.mark.parametrize("shape", [(), (7,), (3, 1, 7)])
def test_the_runtime_folds_the_way_round(shape, tmp_path):
    model = graph(shape)
    check(WidenInt4(), model, "DequantizeLinear Transpose QuantizeLinear Cast Mul")
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    ort.InferenceSession(serialized(model), options)
    assert [node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node] == ["Mul"]


def test_leaves_int8():
    check_untouched(WidenInt4(), graph((7,), np.int8))
