import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.core.graph import array_of
from onnxq.passes.simplify.bound_masks import BoundMasks


@pytest.mark.parametrize("depth", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_a_mask_becomes_shallow_and_the_guard_against_nan_goes(depth):
    text = """(float[3,3] x) => (float[3,3] y) {
        m = Where(kept, zero, depth)  s = Add(x, m)  p = Softmax(s)  n = IsNaN(p)
        y = Where(n, zero, p)
    }"""
    model = build(text, kept=np.tri(3, dtype=bool), zero=0.0, depth=np.float32(depth))
    check(BoundMasks(), model, "Where Add Softmax Identity")
    assert min(array_of(x).min() for x in model.graph.initializers.values()) == -1000


def test_a_large_factor_of_flags_is_a_mask_whatever_its_sign():
    text = """(float[3,3] x) => (float[3,3] y) {
        kept = Cast <to = 1> (flags)  gone = Sub(one, kept)  m = Mul(gone, depth)  s = Sub(x, m)
        d = Div(s, two)  y = Softmax(d)
    }"""
    model = build(text, flags=np.tri(3, dtype=bool), one=1.0, two=2.0, depth=1e9)
    check(BoundMasks(), model, "Cast Sub Mul Sub Div Softmax")
    assert max(array_of(x).max() for x in model.graph.initializers.values()) == 1000


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, depth)  p = MatMul(a, w)",
        "s = Mul(x, x)  p = Mul(s, depth)",
        "p = Div(x, depth)",
    ],
)
def test_a_large_number_that_is_no_mask_stays(nodes):
    text = f"(float[3,3] x) => (float[3,3] y) {{{nodes}  y = Softmax(p)}}"
    check_untouched(BoundMasks(), build(text, depth=-1e5, w=(3, 3)))
