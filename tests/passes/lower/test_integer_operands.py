import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.lower.integer_operands import IntegerOperands

Q, DQ = "QuantizeLinear", "DequantizeLinear"


def rounded(node, step=0.03, zero=100):
    """Return a graph with `node` between two roundings, and the pass for it."""
    text = f"""(float[N,64] x) => (y) {{
        q = {Q}(x, first, middle) a = {DQ}(q, first, middle)
        h = {node} r = {Q}(h, step, zero) y = {DQ}(r, step, zero)
    }}"""
    grids = {"first": 0.025, "middle": np.uint8(128), "step": step, "zero": np.uint8(zero)}
    model = build(text, number=-1.37, **grids)
    return IntegerOperands([model.graph[2].name]), model


@pytest.mark.parametrize(
    ("node", "op_type"),
    [
        ("Add(number, a)", "Add"),
        ("Sub(a, number)", "Add"),
        ("Mul(a, number)", "Mul"),
        ("Div(a, number)", "Mul"),
    ],
)
def test_a_number_becomes_an_integer(node, op_type):
    check(*rounded(node), f"{Q} {DQ} {DQ} {op_type} {Q} {DQ}")


def test_rounding_clips_a_hard_sigmoid():
    lowering, model = rounded("HardSigmoid<alpha=0.31>(a)", 1 / 255, 0)
    check(lowering, model, f"{Q} {DQ} {DQ} Add {Q} {DQ}", tolerance=1.01 / 255)


def test_a_hard_swish_is_its_input_times_a_gate():
    expected = f"{Q} {DQ} {DQ} {DQ} Add {Q} {DQ} Mul {Q} {DQ}"
    check(*rounded("HardSwish(a)", 0.015, 30), expected, tolerance=0.01)


@pytest.mark.parametrize(("step", "zero"), [(2 / 255, 0), (1 / 255, 5)])
def test_leaves_a_hard_sigmoid_whose_grid_reaches_further(step, zero):
    check_untouched(*rounded("HardSigmoid(a)", step, zero))


@pytest.mark.parametrize(("width", "stored"), [(5, (3, 1, 5)), ("W", (3, 1, 1))])
def test_the_factors_of_channels_span_a_row_of_known_width(width, stored):
    factors = np.reshape([255, 100, 7], (3, 1, 1)) / 255
    model = build(f"(float[N,3,4,{width}] x) => (y) {{y = Mul(x, factors)}}", factors=factors)
    check(IntegerOperands(["Mul_0"]), model, f"{DQ} Mul")
    assert model.graph[0].inputs[0].shape == stored
