import numpy as np
import pytest
from fixtures.passes import apply, branch, build, check, check_untouched, feeds, run

from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import ActivationPlan, LayerPlan, Plan
from onnxq.passes.quantize.quantize_activations import QuantizeActivations

ROUND = "QuantizeLinear DequantizeLinear"
STATIC = ActivationPlan("uint8", scale=0.03, zero_point=120)
KERNEL = ActivationPlan("uint8", is_kernel_output=True, scale=0.03, zero_point=120)


def rewrite(model, floats=(), integer_nodes=(), **activations):
    layers = {
        name: LayerPlan(name, name, layer.node.op_type, "int8", quantizes_inputs=name not in floats)
        for name, layer in layers_of(model).items()
    }
    plan = Plan("int8", "fp32", layers=layers, activations=activations)
    plan.integer_nodes = list(integer_nodes)
    return QuantizeActivations(plan)


def round_and_check(model, expected, **plan):
    check(rewrite(model, **plan), model, expected, tolerance=0.05, settles=False)


@pytest.mark.parametrize(
    "how", [STATIC, ActivationPlan("int8", scale=0.03), ActivationPlan("e4m3fn", scale=0.01)]
)
def test_a_layer_reads_exactly_the_planned_grid(how):
    model = build("(float[8,4] x) => (y) {y = MatMul(x, w)}", w=np.eye(4))
    apply(rewrite(model, x=how), model, f"{ROUND} MatMul", settles=False)
    feed = feeds(model)[0]
    expected = FORMATS[how.format].fake_quantize(feed["x"], how.scale, how.zero_point)
    np.testing.assert_allclose(run(model, feed)[0], expected, 1e-6)


def test_a_dynamic_range_follows_the_input():
    model = build("(float[8,4] x) => (y) {y = MatMul(x, w)}", w=np.eye(4))
    how = ActivationPlan("uint8", is_dynamic=True)
    round_and_check(model, f"Dynamic{ROUND} MatMul", x=how)
    x = feeds(model)[0]["x"] * 1000
    np.testing.assert_allclose(run(model, {"x": x})[0], x, atol=np.ptp(x) / 255)


def test_quantized_nodes_share_the_rounding_and_the_rest_read_the_original():
    text = """(float[4,4] x) => (a, b, c, d, e) {
        a = MatMul(x, w) b = Gemm(x, x, x) c = MatMul(x, w) d = Add(x, x) e = Neg(x)}"""
    model = build(text, w=(4, 4))
    plan = {"x": STATIC, "floats": ["MatMul_1"], "integer_nodes": ["Add_0"]}
    round_and_check(model, f"{ROUND} MatMul Gemm MatMul Add Neg", **plan)
    read = [[value.name for value in node.inputs] for node in model.graph[2:]]
    r = "x/dequantized"
    assert read == [[r, "w"], [r, r, "x"], ["x", "w"], [r, r], ["x"]]


def test_a_float_reader_gets_only_the_inputs_that_the_plan_rounds():
    model = build("(float[4,4] x) => (y) {h = Neg(x) k = Abs(h) y = Add(k, x)}")
    plan = Plan("int8", "fp32", activations={"x": STATIC}, residual_adds=["Add_0"])
    rounding = QuantizeActivations(plan)
    check(rounding, model, f"Neg Abs {ROUND} Add", tolerance=0.05, settles=False)
    assert [value.name for value in model.graph[-1].inputs] == ["k", "x/dequantized"]


def test_everything_reads_the_rounded_result_of_a_kernel():
    text = "(float[4,4] x) => (h, y) {h = MatMul(x, w) y = Neg(h)}"
    model = build(text, w=np.eye(4))
    round_and_check(model, f"MatMul {ROUND} Neg", h=KERNEL)
    h, y = run(model, feeds(model)[0])
    np.testing.assert_allclose(h / 0.03, np.rint(h / 0.03), atol=1e-4)
    np.testing.assert_array_equal(y, -h)


def test_a_stored_left_operand_is_stored_rounded():
    model = build("(float[4,4] x) => (y) {y = MatMul(w, x)}", w=(4, 4))
    round_and_check(model, "DequantizeLinear MatMul", w=STATIC)
    assert model.graph.initializers["w/quantized"].dtype.numpy() == np.uint8
    assert "w" not in model.graph.initializers


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (STATIC, f"Neg If {ROUND} MatMul {ROUND} Gemm"),
        (KERNEL, "Neg QuantizeLinear If DequantizeLinear MatMul DequantizeLinear Gemm"),
    ],
)
def test_each_subgraph_restores_the_tensor_itself(how, expected):
    choice = branch("t = MatMul(h, w)", "e = Gemm(h, w)")
    model = build(f"(float[4,4] x, bool c) => (y) {{h = Neg(x) y = {choice}}}", w=(4, 4))
    round_and_check(model, expected, h=how)


def test_leaves_a_tensor_that_only_float_layers_read():
    model = build("(float[4,4] x) => (y) {y = MatMul(x, w)}", w=(4, 4))
    check_untouched(rewrite(model, floats=["MatMul_0"], x=STATIC), model)
