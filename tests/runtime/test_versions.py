import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import build

from onnxq.runtime.versions import declare_oldest_versions, oldest_runtime


def graph(opset, dtype=np.float32):
    text = "(float[2] x) => (y) {wide = Cast<to=1>(w) y = Add(x, wide)}"
    return build(text, opset, w=np.ones(2, dtype))


@pytest.mark.parametrize(
    ("opset", "dtype", "ir_version", "release"),
    [
        (7, np.float32, 4, "1.15"),
        (13, np.int8, 7, "1.15"),
        (19, ml_dtypes.float8_e4m3fn, 9, "1.16"),
        (21, np.int8, 10, "1.18"),
        (21, ml_dtypes.int4, 10, "1.23"),
        (23, np.int8, 11, "1.23"),
    ],
)
def test_a_file_asks_for_no_more_than_it_holds(opset, dtype, ir_version, release):
    model = graph(opset, dtype)
    model.ir_version, model.opset_imports["ai.onnx.ml"] = 13, 5
    declare_oldest_versions(model)
    assert model.opset_imports == {"": opset}
    assert (model.ir_version, oldest_runtime(model)) == (ir_version, release)


@pytest.mark.parametrize(("ir_version", "release"), [(9, "1.15"), (11, "1.23"), (99, None)])
def test_the_declared_version_counts_whatever_the_graph_holds(ir_version, release):
    model = graph(13)
    model.ir_version = ir_version
    assert oldest_runtime(model) == release
