import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.condition.smooth_channels import SmoothChannels
from onnxq.passes.core.graph import array_of

FACTORS = np.array([0.25, 3.0, 1.0, 0.6], np.float32)


def factors_of(mul):
    return array_of(mul.inputs[1]).ravel()


@pytest.mark.parametrize(
    ("shape", "layer", "weight"),
    [
        ("4,4,4,4", "Conv(x, w)", (5, 4, 3, 3)),
        ("4,4,4", "Conv(x, w)", (4, 4, 3)),
        ("4,4,4,4", "Conv<group=2>(x, w)", (6, 2, 3, 3)),
        ("4,4,4,4", "Conv<group=4>(x, w)", (8, 1, 3, 3)),
        ("4,4,4", "MatMul(x, w)", (4, 4)),
        ("4", "MatMul(x, w)", (4, 5)),
        ("4,4", "Gemm<transB=1>(x, w)", (4, 4)),
        ("4,4", "Gemm(x, w, x)", (4, 4)),
    ],
)
def test_divides_an_input(shape, layer, weight):
    model = build(f"(float[{shape}] x) => (y) {{y = {layer}}}", w=weight)
    node = model.graph[0]
    check(SmoothChannels({(node.name,): FACTORS}, {}), model, f"Mul {node.op_type}", settles=False)
    np.testing.assert_allclose(factors_of(model.graph[0]), 1 / FACTORS)


def test_named_layers_share_one_mul_and_others_keep_the_tensor_and_the_weight():
    text = """(float[2,3,4] x) => (h, q, k, v) {
        h = Tanh(x) q = MatMul(h, w) k = MatMul(h, u) v = MatMul(h, w)}"""
    model = build(text, w=(4, 4), u=(4, 4))
    rewrite = SmoothChannels({("MatMul_0", "MatMul_1"): FACTORS}, {})
    check(rewrite, model, "Tanh Mul MatMul MatMul MatMul", settles=False)
    assert [node.inputs[0].name for node in model.graph[2:]] == ["h/smoothed", "h/smoothed", "h"]


@pytest.mark.parametrize(
    ("layer", "weight"), [("Conv(x, w)", (4, 4, 1, 1)), ("Conv<group=4>(x, w, b)", (4, 1, 1, 1))]
)
def test_multiplies_an_output_back_under_its_name(layer, weight):
    model = build(f"(float[4,4,4,4] x) => (y, z) {{y = {layer} z = Tanh(y)}}", w=weight, b=(4,))
    check(SmoothChannels({}, {"Conv_0": FACTORS}), model, "Conv Mul Tanh", settles=False)
    np.testing.assert_array_equal(factors_of(model.graph[1]), FACTORS)


def test_smooths_both_sides_of_a_layer_in_a_subgraph():
    text = f"(float[1,4,4,4] x, bool c) => (y) {{y = {branch('t = Conv(x, w, b)')}}}"
    rewrite = SmoothChannels({("Conv_0",): FACTORS}, {"Conv_0": FACTORS[::-1]})
    check(rewrite, build(text, w=(4, 4, 1, 1), b=(4,)), "If Mul Conv Mul Neg", settles=False)


def test_no_factors_change_nothing():
    model = build("(float[2,4] x) => (y) {y = MatMul(x, w)}", w=(4, 4))
    check_untouched(SmoothChannels({}, {}), model)
