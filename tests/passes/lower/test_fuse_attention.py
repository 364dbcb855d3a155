import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched, run

from onnxq.targets.cpu.fuse_attention import FuseAttention

HEADS = {f"Reshape_{number}": 2 for number in range(4)}
UNMASKED = "s = Div(p, root)"
ADDED = "d = Div(p, root) s = Add(d, bias)"


def graph(scores=UNMASKED, opset=23, outputs="y", softmax="Softmax", fill=-3e38):
    text = f"""(float[N,T,8] q, float[N,T,8] k, float[N,T,8] v, float[N,1,1,T] bias,
        bool[N,1,T,T] seen) => ({outputs}) {{
        qs = Reshape(q, parted) qt = Transpose<perm=[0,2,1,3]>(qs)
        ks = Reshape(k, parted) kt = Transpose<perm=[0,2,3,1]>(ks)
        vs = Reshape(v, parted) vt = Transpose<perm=[0,2,1,3]>(vs)
        p = MatMul(qt, kt) {scores} a = {softmax}(s) m = MatMul(a, vt)
        mt = Transpose<perm=[0,2,1,3]>(m) y = Reshape(mt, whole)
    }}"""
    return build(text, opset, parted=[0, 0, 2, 4], whole=[0, 0, 8], root=1.7, fill=fill)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (UNMASKED, "Attention"),
        ("s = Mul(root, p)", "Attention"),
        (ADDED, "Max Shape Shape Concat Expand Attention"),
        # One of the two feeds masks every token.
        ("d = Div(p, root) s = Where(seen, d, fill)", "Where Max Attention"),
    ],
)
def test_the_heads_go_into_the_operator(scores, expected):
    check(FuseAttention(HEADS), graph(scores), expected)


def test_heads_that_are_not_counted_stay_outside():
    expected = "Reshape Transpose Reshape Reshape Transpose Transpose Attention Transpose Reshape"
    check(FuseAttention({}), graph(), expected)


def test_a_padded_token_is_not_attended_to():
    FuseAttention(HEADS)(model := graph(ADDED))
    rng = np.random.default_rng(0)
    feed = {name: rng.normal(size=(1, 5, 8)).astype(np.float32) for name in "qkv"}
    feed |= {"bias": np.float32([[[[0, 0, 0, 0, -3e38]]]]), "seen": np.ones((1, 1, 5, 5), bool)}
    [before] = run(model, feed)
    feed["v"][:, -1] += 100
    np.testing.assert_array_equal(run(model, feed)[0], before)


@pytest.mark.parametrize(
    "case",
    [
        {"opset": 22},
        {"outputs": "y, a"},
        {"outputs": "y, p"},
        {"softmax": "Softmax<axis=2>"},
        {"scores": "s = Tanh(p)"},
        {"scores": "s = Where(seen, p, fill)", "fill": -5.0},
    ],
    ids=str,
)
def test_leaves_what_the_operator_would_compute_otherwise(case):
    check_untouched(FuseAttention(HEADS), graph(**case))
