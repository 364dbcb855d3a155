import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.lower.fuse_gelu import FuseGelu

NUMBERS = {"root": 2**0.5, "one": 1.0, "half": 0.5, "cube": 0.044715, "gain": 0.7978845608}
ERF = "d = Div(x, root) f = Erf(d) s = Add(f, one)"
TANH = """q = Mul(x, x) k = Mul(q, x) m = Mul(k, cube) a = Add(x, m) g = Mul(gain, a)
    f = Tanh(g) s = Add(one, f)"""


def graph(nodes, opset=20, outputs="y", **numbers):
    return build(f"(float[N,16] x, bool c) => ({outputs}) {{{nodes}}}", opset, **NUMBERS | numbers)


@pytest.mark.parametrize(("curve", "kind"), [(ERF, "none"), (TANH, "tanh")], ids=["erf", "tanh"])
@pytest.mark.parametrize(
    "product",
    [
        "p = Mul(x, s) y = Mul(p, half)",
        "p = Mul(half, x) y = Mul(p, s)",
        "p = Mul(s, half) y = Mul(x, p)",
    ],
)
def test_every_order_of_the_factors_becomes_the_operator(curve, kind, product):
    check(FuseGelu(), model := graph(f"{curve} {product}"), "Gelu")
    assert model.graph[0].attributes.get_string("approximate") == kind


def test_it_is_found_in_a_branch():
    nodes = f"n = Neg(x) {ERF.replace('x', 'n')} p = Mul(n, s) t = Mul(p, half)"
    check(FuseGelu(), graph(f"y = {branch(nodes)}"), "If Neg Gelu Neg")


def test_a_step_that_others_read_stays():
    model = graph(f"{ERF} p = Mul(x, s) y = Mul(p, half)", outputs="y, f")
    check(FuseGelu(), model, "Div Erf Gelu")


@pytest.mark.parametrize("change", [{"opset": 19}, {"root": 1.5}, {"half": 0.51}], ids=str)
def test_leaves_another_curve_and_an_older_opset(change):
    check_untouched(FuseGelu(), graph(f"{ERF} p = Mul(x, s) y = Mul(p, half)", **change))


def test_a_far_ceiling_behind_it_stays():
    model = graph(f"{ERF} p = Mul(x, s) g = Mul(p, half) y = Clip(g, , top)", top=65504.0)
    check(FuseGelu(), model, "Gelu Clip")
