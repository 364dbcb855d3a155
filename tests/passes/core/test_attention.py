import pytest
from fixtures.passes import build

from onnxq.passes.core.attention import attention_products, attentions_of


def graph(scores):
    text = f"""(float[N,2,T,4] q, float[N,2,T,4] k, float[N,2,T,4] v, float[N,1,1,T] mask) => (y) {{
        kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt) {scores}
        a = Softmax(s) m = MatMul(a, v) y = MatMul(m, w)
    }}"""
    return build(text, w=(4, 4), scale=0.5)


def results(model):
    return {node.outputs[0].name for node in attention_products(model)}


@pytest.mark.parametrize(
    ("scores", "is_fusable"),
    [
        ("d = Mul(p, scale) s = Add(d, mask)", True),
        ("s = Sum(p, mask)", False),
        ("d = Div(p, scale) t = Tanh(d) s = Mul(t, scale)", False),
        ("r = QuantizeLinear(p, scale) s = DequantizeLinear(r, scale)", False),
    ],
)
def test_both_products_are_found_in_every_form(scores, is_fusable):
    assert results(model := graph(scores)) == {"p", "m"}
    assert len(attentions_of(model)) == is_fusable


def test_the_walk_ends_at_other_operators():
    assert results(graph("s = Relu(p)")) == {"m"}


def test_a_classifier_has_none():
    assert not results(build("(float[N,4] x) => (y) {s = MatMul(x, w) y = Softmax(s)}", w=(4, 4)))
