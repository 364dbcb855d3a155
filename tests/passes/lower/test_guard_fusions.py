import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import assert_same_outputs, branch, build, check, check_untouched

from onnxq.passes.lower.guard_fusions import GuardFusions

ROUND = "QuantizeLinear DequantizeLinear"
FLOAT8 = np.zeros((), ml_dtypes.float8_e4m3fn)


def rounded(source, result, scale="s"):
    return f"""q{result} = QuantizeLinear({source}, {scale}, z)
        {result} = DequantizeLinear(q{result}, {scale}, z)"""


def graph(nodes, shape="1,4,4,4", zero=FLOAT8, **constants):
    text = f"(float[{shape}] x, bool c) => (y) {{{nodes}}}"
    return build(text, s=0.02, z=zero, **constants)


def check_in_a_default_session(model, expected, tolerance=1e-5):
    original = model.clone()
    check(GuardFusions(), model, expected, tolerance=tolerance)
    assert_same_outputs(model, original, tolerance, optimize=True)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("h = Relu(x)", "Relu Sum"),
        ("r = Relu(x) h = Transpose(r)", "Relu Transpose Sum"),
        ("r = Relu(x) h = MaxPool<kernel_shape=[1,2]>(r)", "Relu MaxPool Sum"),
    ],
)
def test_a_relu_before_float8_survives(nodes, expected):
    check_in_a_default_session(graph(f"{nodes} {rounded('h', 'y')}"), f"{expected} {ROUND}")


def test_a_relu_in_a_subgraph_survives():
    model = graph("y = " + branch(f"h = Relu(x) {rounded('h', 't')}"))
    check_in_a_default_session(model, f"If Relu Sum {ROUND} Neg")


@pytest.mark.parametrize(
    ("after", "expected"),
    [("", "Sum"), ("Transpose(h)", "Transpose Sum"), ("Relu(h)", "Relu Sum")],
)
@pytest.mark.parametrize(
    ("op", "shape", "weight"),
    [
        ("Conv", "1,4,4,4", (4, 4, 1, 1)),
        ("ConvTranspose", "1,4,4,4", (4, 4, 1, 1)),
        ("Gemm", "8,4", (4, 4)),
    ],
)
def test_the_bias_of_a_float8_layer_survives(op, shape, weight, after, expected):
    # The bias is far more than 2**31 steps of the product of the two scales.
    nodes = f"{rounded('x', 'd', 'tiny')} w = DequantizeLinear(stored, tiny, z) h = {op}(d, w, b)"
    nodes += f" i = {after} {rounded('i', 'y')}" if after else f" {rounded('h', 'y')}"
    stored = np.ones(weight, FLOAT8.dtype)
    model = graph(nodes, shape, stored=stored, tiny=1e-6, b=[1.0, -2.0, 0.5, 3.0])
    check_in_a_default_session(model, f"{ROUND} DequantizeLinear {op} {expected} {ROUND}")


@pytest.mark.parametrize("zero", [FLOAT8, np.int8(0)])
def test_a_signed_product_and_its_bias_do_not_become_a_gemm(zero):
    nodes = f"{rounded('x', 'd')} w = DequantizeLinear(stored, s, z) h = MatMul(d, w) y = Add(h, b)"
    constants = {"stored": np.ones((4, 4), zero.dtype), "b": (4,), "zero": zero}
    expected = f"{ROUND} DequantizeLinear MatMul Sum"
    check_in_a_default_session(graph(nodes, "2,3,4", **constants), expected)
    check_untouched(GuardFusions(), graph(nodes, "3,4", **constants))


@pytest.mark.parametrize(
    ("shape", "nodes", "expected"),
    [
        ("3,2,4", "h = Transpose<perm=[1,0,2]>(x)", "Transpose"),
        ("4,6", "t = Transpose(x) h = Reshape(t, parts)", "Transpose Reshape"),
        (
            "3,2,4",
            "t = Transpose<perm=[1,2,0]>(x) h = Transpose<perm=[0,2,1]>(t)",
            "Transpose Transpose",
        ),
    ],
)
def test_a_float16_product_is_parted_from_a_moved_batch_axis(shape, nodes, expected):
    def product():
        text = f"(float16[{shape}] x) => (y) {{{nodes} y = MatMul(h, w)}}"
        return build(text, w=np.eye(4, dtype=np.float16), parts=[2, 3, 4])

    check(GuardFusions(), model := product(), f"{expected} Sum MatMul")
    assert_same_outputs(model, product(), optimize=True)


@pytest.mark.parametrize("step", ["", "Transpose"])
def test_a_subgraph_may_restore_an_outer_weight(step):
    restored = f"d = DequantizeLinear(stored, scales) w = {step}(d)"
    nodes = restored if step else "w = DequantizeLinear(stored, scales)"
    constants = {"stored": np.eye(32, dtype=np.int8), "scales": np.linspace(1, 2, 32)}
    model = graph("y = " + branch(f"{nodes} t = MatMul(x, w)"), "4,32", **constants)
    expected = f"If DequantizeLinear {step} Sum MatMul Neg"
    check_in_a_default_session(model, " ".join(expected.split()))


@pytest.mark.parametrize(
    ("centre", "expected"), [("", ""), ("m = ReduceMean(h, last) d = Sub(h, m)", " ReduceMean Sub")]
)
def test_a_float32_norm_between_float16_nodes_keeps_its_types(centre, expected):
    source = "d" if centre else "h"
    text = f"""(float16[2,3,8] x) => (y) {{
        h = Cast<to=1>(x) {centre} p = Pow({source}, two) v = ReduceMean(p, last) e = Add(v, eps)
        r = Sqrt(e) n = Div({source}, r) g = Mul(n, gain) o = Add(g, bias) y = Cast<to=10>(o)}}"""
    model = build(text, last=[-1], two=2.0, eps=1e-5, gain=(8,), bias=(8,))
    rest = "Pow ReduceMean Add Sqrt Div Mul Add Cast"
    check_in_a_default_session(model, f"Cast Sum{expected} {rest}", tolerance=2e-3)


@pytest.mark.parametrize("step", ["", "Transpose"])
def test_a_float_layer_between_integer_ones_stays_float(step):
    nodes = f"{rounded('x', 'd')} t = {step or 'Identity'}(d) h = Conv(t, w) {rounded('h', 'y')}"
    # One scale for both channels would round the quiet one away.
    weight = np.float32([[1, 0.001], [0.003, 0.0035]]).reshape(2, 2, 1, 1) * 9
    model = graph(nodes, "2,2,2,2", np.uint8(128), w=weight)
    check_in_a_default_session(model, f"{ROUND} {step or 'Identity'} Sum Conv {ROUND}")


@pytest.mark.parametrize(
    ("nodes", "zero"),
    [
        ("h = Relu(x)", np.uint8(0)),
        ("h = Conv(x, w, b)", np.int8(0)),
        ("h = Conv(x, w)", FLOAT8),
        (f"{rounded('x', 'd')} k = DequantizeLinear(ones, s) h = Conv(d, k, b)", np.uint8(128)),
        ("r = Relu(x) h = Tanh(r)", FLOAT8),
        ("n = Cast<to=10>(x) r = Cast<to=1>(n) h = Tanh(r)", FLOAT8),
    ],
)
def test_leaves_what_the_runtime_gets_right(nodes, zero):
    constants = {"w": (4, 4, 1, 1), "b": [0.0, 0.2, 0.4, 1], "ones": np.ones((4, 4, 1, 1), "i1")}
    model = graph(f"{nodes} {rounded('h', 'y')}", zero=zero, **constants)
    check_untouched(GuardFusions(), model)
    assert_same_outputs(model, model, tolerance=0.03 if "ones" in nodes else 1e-5, optimize=True)
