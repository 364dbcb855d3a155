import numpy as np
import pytest
from fixtures.passes import assert_same_outputs, build, check, check_untouched

from onnxq.passes.lower.shield_float_layers import ShieldFloatLayers

Q, DQ = "QuantizeLinear", "DequantizeLinear"


def graph(nodes):
    text = f"""(float[N,2,4,4] x) => (y) {{
        q = {Q}(x, step, zero) a = {DQ}(q, step, zero)
        {nodes} r = {Q}(h, step, zero) y = {DQ}(r, step, zero)
    }}"""
    # One scale for both channels would round the quiet one away.
    weight = np.float32([[1, 0.001], [0.003, 0.0035]]).reshape(2, 2, 1, 1) * 9
    points = np.ones((2, 2, 1, 1), np.int8)
    return build(text, step=0.02, zero=np.uint8(128), w=weight, points=points)


@pytest.mark.parametrize(
    ("nodes", "between"),
    [("h = Conv(a, w)", ""), ("t = Transpose<perm=[0,1,3,2]>(a) h = Conv(t, w)", "Transpose ")],
)
def test_a_float_layer_stays_float_in_a_default_session(nodes, between):
    check(ShieldFloatLayers(), model := graph(nodes), f"{Q} {DQ} {between}Sum Conv {Q} {DQ}")
    assert_same_outputs(model, graph(nodes), optimize=True)


@pytest.mark.parametrize("nodes", [f"k = {DQ}(points, step) h = Conv(a, k)", "h = Conv(x, w)"])
def test_leaves_an_integer_layer_and_one_that_reads_floats(nodes):
    model = graph(nodes)
    ShieldFloatLayers()(model)
    assert "Sum" not in {node.op_type for node in model.graph}
    check_untouched(ShieldFloatLayers(), model)
