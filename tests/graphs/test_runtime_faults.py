"""Correct files that a default ONNX Runtime session once refused, miscomputed or crashed on."""

import numpy as np
import pytest
from graphs.judging import check_conversion, normal_feeds, parsed

NORM = """g (float[2,16] x) => (float[2,16] y) <float two = {2}, float eps = {0.01}> {
    [first] h = MatMul(x, w)
    [mean] m = ReduceMean <axes = [-1]> (h)
    [centre] c = Sub(h, m)
    [square] s = Pow(c, two)
    [variance] v = ReduceMean <axes = [-1]> (s)
    [guard] e = Add(v, eps)
    [root] r = Sqrt(e)
    [divide] d = Div(c, r)
    [scale] n = Mul(d, gamma)
    [shift] y = Add(n, beta)
}"""
NORM_NODES = ["first", "mean", "centre", "square", "variance", "guard", "root", "divide", "scale"]

BRANCHES = """g (float[2,16] x) => (float[2,16] y) <float zero = {0}> {
    total = ReduceSum <keepdims = 0> (x)
    up = Greater(total, zero)
    y = If(up) <
        then_branch = a () => (float[2,16] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2,16] q) { n = Neg(x) q = MatMul(n, %s) }>
}"""


@pytest.mark.parametrize("count", range(1, len(NORM_NODES) + 1))
@pytest.mark.parametrize("flag", ["skip", "only"])
def test_a_cast_anywhere_in_a_spelled_out_norm(flag, count):
    model = parsed(NORM, w=(16, 16), gamma=(16,), beta=(16,))
    check_conversion(model, normal_feeds(x=(2, 16)), "fp16", **{flag: NORM_NODES[:count]})


@pytest.mark.parametrize("skip", [[], ["Transpose"], ["MatMul"]])
@pytest.mark.parametrize("order", ["1, 0, 2", "1, 2, 0"])
def test_a_product_after_a_transpose_of_the_batch_axis(order, skip):
    text = """g (float[4,4,4] x) => (float[4,4,4] y) {
        p = MatMul(x, w)  c = Concat <axis = 0> (p)
        t = Transpose <perm = [%s]> (c)  y = MatMul(t, w)
    }"""
    check_conversion(
        parsed(text % order, w=(4, 4)), normal_feeds(x=(4, 4, 4)), "fp16", skip_op=skip
    )


@pytest.mark.parametrize("fallback", ["fp32", "fp16"])
def test_relu6_before_float8(fallback):
    text = """g (float[1,4,8] x) => (float[1,4,8] y) <float low = {0}, float high = {6}> {
        h = Conv(x, w, b)  c = Clip(h, low, high)  y = Conv(c, w, b)
    }"""
    model = parsed(text, w=(4, 4, 1), b=(4,))
    check_conversion(model, normal_feeds(x=(1, 4, 8)), "fp8", min_db=20, fallback=fallback)


@pytest.mark.parametrize("fallback", ["fp32", "fp16"])
@pytest.mark.parametrize("second", ["w", "other"])
@pytest.mark.parametrize("precision", ["int8_weight", "int4_weight"])
def test_integer_weights_in_branches(precision, second, fallback):
    model = parsed(BRANCHES % second, w=(16, 16), other=(16, 16))
    feeds = normal_feeds(x=(2, 16))
    result = check_conversion(model, feeds, precision, min_db=15, fallback=fallback, gptq=False)
    assert result.to_dict()["layer_counts"] == {precision: 2}


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_outputs_that_give_one_name_to_different_sizes(precision):
    text = """g (float[1,n,8] x) => (float[1,dim,8] a, float[1,dim,8] b, float[1,dim,8] c) {
        a = MatMul(x, w)
        xx = Concat <axis = 1> (x, x)  b = MatMul(xx, w)
        xxx = Concat <axis = 1> (xx, x)  c = MatMul(xxx, w)
    }"""
    result = check_conversion(parsed(text, w=(8, 8)), normal_feeds(x=(1, 3, 8)), precision)
    inner = [info.type.tensor_type.shape for info in result.model.graph.value_info]
    assert not [size for shape in inner for size in shape.dim if size.dim_param == "dim"]


def test_an_operator_that_the_runtime_expands_by_its_shapes():
    text = "g (float[2,4,8] x) => (float[2,4,8] y, float[2,4,2] s) { y, s = %s(x, w) }"
    model = parsed(text % "CausalConvWithState", opset=27, w=np.ones((4, 1, 3), np.float32))
    check_conversion(model, normal_feeds(x=(2, 4, 8)), "fp16")
