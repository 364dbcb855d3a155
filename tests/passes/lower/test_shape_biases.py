import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.lower.shape_biases import ShapeBiases

NAMES = ["MatMul_0", "Gemm_0"]


def graph(shape, nodes, outputs="y", b=(5,)):
    text = f"(float[{shape}] x, float[5] fed, bool c) => ({outputs}) {{{nodes}}}"
    return build(text, w=(4, 5), b=b)


@pytest.mark.parametrize("add", ["Add(h, b)", "Add(b, h)"])
@pytest.mark.parametrize(("shape", "expected"), [("N,2,4", (1, 1, 5)), ("2,3,2,4", (1, 1, 1, 5))])
def test_a_bias_takes_the_rank_of_the_product(shape, expected, add):
    model = graph(shape, f"h = MatMul(x, w) y = {add} z = Neg(b)", "y, z")
    check(ShapeBiases(NAMES), model, "MatMul Add Neg")
    assert [v.shape for v in model.graph[1].inputs if v.is_initializer()] == [expected]


@pytest.mark.parametrize(
    ("shape", "nodes", "expected"),
    [
        ("N,4", "h = MatMul(x, w) y = Add(h, b)", "MatMul Sum"),
        ("N,2,4", "h = MatMul(x, w) y = Add(fed, h)", "MatMul Sum"),
        ("N,4", "y = Gemm<alpha=2.0>(x, w, b)", "Gemm Sum"),
        ("N,4", f"y = {branch('t = Gemm(x, w, b)', 'e = Gemm(x, w, b)')}", "If Gemm Sum Gemm"),
    ],
)
def test_otherwise_a_sum_adds_it(shape, nodes, expected):
    check(ShapeBiases(NAMES), graph(shape, nodes), expected)


@pytest.mark.parametrize(
    "case",
    [
        ("2,4", "y = Gemm(x, w)"),
        ("2,4", "y = Gemm(x, w, fed)"),
        ("2,4", "y = Gemm<beta=2.0>(x, w, b)"),
        ("2,4", "h = MatMul(x, w) y = Mul(h, b)"),
        ("2,4", "h = MatMul(x, w) y = Add(h, b)", "h, y"),
        ("3,2,4", "h = MatMul(x, w) y = Add(h, b)", "y", (2, 5)),
    ],
    ids=str,
)
def test_leaves_what_needs_no_shaping(case):
    check_untouched(ShapeBiases(NAMES), graph(*case))


def test_leaves_layers_that_are_not_named():
    check_untouched(ShapeBiases([]), graph("2,4", "h = MatMul(x, w) y = Add(h, b)"))
