"""Valid graphs of unusual form."""

import numpy as np
import pytest
from graphs.judging import check_conversion, normal_feeds, parsed

import onnxq


def test_a_layer_whose_result_is_both_returned_and_read():
    text = "g (float[2,8] x) => (float[2,8] h, float[2,8] y) { h = MatMul(x, w) y = Tanh(h) }"
    check_conversion(parsed(text, w=(8, 8)), normal_feeds(x=(2, 8)), "fp16")


def test_a_layer_whose_result_only_branches_read():
    text = """g (float[1,4,8] x) => (float[1,4,8] y) <float zero = {0}> {
        h = Conv(x, w)  total = ReduceSum <keepdims = 0> (x)  up = Greater(total, zero)
        y = If(up) <
            then_branch = a () => (float[1,4,8] p) { p = Conv(h, w) },
            else_branch = b () => (float[1,4,8] q) { q = Conv(h, w) }>
    }"""
    check_conversion(parsed(text, w=(4, 4, 1)), normal_feeds(x=(1, 4, 8)), "int8")


@pytest.mark.parametrize("op_type", ["Constant", "Tanh"])
def test_skip_op_may_name_nodes_that_preparation_removes(op_type):
    text = """g (float[2,8] x) => (float[2,8] y) {
        two = Constant <value_float = 2.0> ()  unused = Tanh(x)  h = MatMul(x, w)  y = Mul(h, two)
    }"""
    check_conversion(parsed(text, w=(8, 8)), normal_feeds(x=(2, 8)), "fp16", skip_op=op_type)


@pytest.mark.parametrize(
    ("precision", "target"), [("fp16", "cpu"), *(("int8", x) for x in ("cpu", "web", "tensorrt"))]
)
def test_a_bias_with_a_default_stays_an_input(precision, target):
    text = "g (float[2,8] x, float[8] b) => (float[2,8] y) { y = Gemm(x, w, b) }"
    options = {"precision": precision, "target": target, "data": normal_feeds(40, x=(2, 8))}
    result = onnxq.convert(parsed(text, w=(8, 8), b=(8,)), **options)
    assert [value.name for value in result.model.graph.input] == ["x", "b"]
    assert result.evidence.sqnr_db > 30


def test_an_output_that_is_never_finite_is_not_called_accurate():
    text = """g (float[2,8] x) => (float[2,8] y) {
        h = MatMul(x, w)  a = Abs(h)  n = Neg(a)  y = Log(n) }"""
    result = onnxq.convert(parsed(text, w=(8, 8)), precision="fp16")
    assert "output y is NaN or infinite throughout" in result.warnings[0]
    assert result.to_dict()["agreement"] is None


def test_a_weight_without_columns():
    text = """g (float[2,8] x) => (float[2,8] y) {
        h = MatMul(x, w)  none = MatMul(h, empty)  k = MatMul(h, w)  y = Concat <axis = 1> (k, none)
    }"""
    check_conversion(parsed(text, w=(8, 8), empty=(8, 0)), normal_feeds(x=(2, 8)), "int8")


def test_a_gemm_with_a_scaled_bias_for_each_row():
    text = "g (float[8,4] x) => (float[4,8] y) { y = Gemm <transA = 1, beta = 0.5> (x, w, b) }"
    check_conversion(parsed(text, w=(8, 8), b=(4, 1)), normal_feeds(x=(8, 4)), "int8")


@pytest.mark.parametrize(
    ("opset", "node", "numbers"),
    [
        (10, "Resize(h, n)", [1, 1, 2.5, 0.7]),
        (18, "GroupNormalization <num_groups = 2> (h, n, n)", [1, 2]),
    ],
)
def test_a_node_that_a_newer_opset_would_change_is_refused(opset, node, numbers):
    text = f"g (float[1,4,6,6] x) => (float[1,4,H,W] y) {{ h = Conv(x, w)  y = {node} }}"
    model = parsed(text, opset, w=(4, 4, 1, 1), n=np.float32(numbers))
    with pytest.raises(onnxq.OnnxqError, match=rf"{node[:6]}.*Export the model with opset 21"):
        onnxq.convert(model, precision="int4_weight")


def test_a_random_node_is_not_blamed_on_the_layers():
    text = """g (float[2,8] x) => (float[2,8] y) {
        h = MatMul(x, w)  noise = RandomNormalLike(h)  y = Mul(h, noise) }"""
    result = onnxq.convert(parsed(text, w=(8, 8)), precision="fp16")
    assert result.evidence.sqnr_db > 50 and not result.warnings


def test_compare_calls_a_wide_layer_between_integer_ones_wide():
    text = "g (float[1,4,8] x) => (float[1,4,8] y) { a = Conv(x, u) b = Conv(a, v) y = Conv(b, w) }"
    model = parsed(text, u=(4, 4, 1), v=(4, 4, 1), w=(4, 4, 1))
    result = onnxq.convert(model, precision="int8", data=normal_feeds(x=(1, 4, 8)), skip="Conv_1")
    layers = onnxq.compare(model, result.model).to_dict()["layers"]
    assert [layer["precision"] for layer in layers] == ["int8", "fp32", "int8"]


def test_save_never_replaces_the_data(tmp_path):
    np.savez(data := tmp_path / "data.npz", x=np.ones((4, 8), np.float32))
    model = parsed("g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=(8, 8))
    with pytest.raises(onnxq.OnnxqError, match="also an input"):
        onnxq.convert(model, precision="fp16", data=data).save(data)


@pytest.mark.parametrize("precision", ["fp16", "fp8"])
def test_an_operator_whose_second_result_takes_its_type_from_an_absent_input(precision):
    model = parsed(
        """g (float[1,4,8] x) => (float[1,4,8] y, float[1,2,4,4] state) {
            q = MatMul(x, w)
            y, state = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(q, x, x)
        }""",
        opset=27,
        w=(8, 8),
    )
    check_conversion(model, normal_feeds(4, x=(1, 4, 8)), precision)


@pytest.mark.parametrize("gemm", ["Gemm(flat, w)", "Gemm<transB=1>(flat, w, b)"])
def test_flattened_tokens_get_a_dynamic_range_and_an_integer_kernel(gemm):
    model = parsed(
        """g (float[1,64,32] x) => (float[64,32] y) {
            rows = Constant<value = int64[2] {64, 32}>()
            flat = Reshape(x, rows)
            y = GEMM }""".replace("GEMM", gemm),
        b=(32,),
        w=np.float32(
            np.random.default_rng(0).normal(size=(32, 32)) / np.geomspace(1, 99, 32)[:, None]
        ),
    )
    feeds = [
        {"x": feed["x"] * np.geomspace(1, 99, 32, dtype="f")}
        for feed in normal_feeds(8, x=(1, 64, 32))
    ]
    result = check_conversion(model, feeds, "int8")
    assert ("smoothing" in result.plan.steps or "transB" in gemm) and not result.evidence.unfused
    assert [rounding.is_dynamic for rounding in result.plan.activations.values()] == [True]
