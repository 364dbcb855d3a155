import numpy as np
import pytest
from fixtures.passes import build

from onnxq.passes.core.overlaps import overlapping_weights

BOUNDS = {f"n{x}": np.array([x]) for x in (0, 16, 32, 48, 64)}


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ("a = Slice(w, n0, n48) b = Slice(w, n16, n64)", {"w"}),
        ("a = Slice(w, n0, n32) b = Identity(w)", {"w"}),
        ("a = Slice(w, n0, n32) b = Slice(w, n32, n64)", set()),
        ("a = Slice(w, n0, n48) b = Slice(w, n0, n48)", set()),
        ("a = Transpose(w) b = Transpose<perm=[1,0]>(w)", set()),
    ],
)
def test_only_views_that_differ_and_overlap_count(views, expected):
    text = f"(float[64,64] x) => (y, z) {{{views} y = MatMul(a, x) z = MatMul(b, x)}}"
    assert overlapping_weights(build(text, w=(64, 64), **BOUNDS)) == expected
