import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.fuse_layer_norm import FuseLayerNorm


def norm(square="Pow(c, two)", ending="g = Mul(gain, u)  y = Add(g, bias)", axis=-1, opset=17):
    text = f"""(float[N,4,4] x) => (float[N,4,4] y) {{
        m = ReduceMean <axes = [{axis}]> (x)  c = Sub(x, m)  s = {square}
        v = ReduceMean <axes = [{axis}]> (s)  e = Add(epsilon, v)  r = Sqrt(e)  u = Div(c, r)
        {ending}
    }}"""
    return build(text, opset, two=2.0, three=3.0, epsilon=0.1, gain=(4,), bias=(4,), table=(4, 4))


@pytest.mark.parametrize(
    ("parts", "ops"),
    [
        ({}, "LayerNormalization"),
        ({"square": "Mul(c, c)", "axis": 2}, "LayerNormalization"),
        ({"ending": "y = Add(u, bias)"}, "LayerNormalization"),
        ({"ending": "y = Mul(u, table)"}, "LayerNormalization Mul"),
    ],
)
def test_a_spelled_out_norm_becomes_the_operator(parts, ops):
    check(FuseLayerNorm(), norm(**parts), ops)


@pytest.mark.parametrize(
    "parts", [{"axis": 1}, {"square": "Pow(c, three)"}, {"square": "Mul(x, x)"}, {"opset": 16}]
)
def test_another_formula_stays(parts):
    check_untouched(FuseLayerNorm(), norm(**parts))
