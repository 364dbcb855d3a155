import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.core.weights import constants_of
from onnxq.passes.quantize.share_weights import ShareWeights

W = np.random.default_rng(0).integers(-8, 8, (32, 40)).astype(np.float32)
DQ = "DequantizeLinear"


def matrices(model):
    return sum(len(value.shape) == 2 for value in constants_of(model))


@pytest.mark.parametrize(("twin", "expected"), [(W, "Mul Add"), (W.T, "Transpose Mul MatMul")])
def test_a_copy_or_a_transpose_is_stored_once(twin, expected):
    text = f"(float[32,40] x) => (y) {{h = Mul(x, w) y = {expected.split()[-1]}(h, v)}}"
    model = build(text, w=W, v=twin)
    check(ShareWeights(), model, expected)
    assert matrices(model) == 1


@pytest.mark.parametrize(
    ("dtype", "transposes_int8", "expected"),
    [
        (np.int8, True, f"Transpose {DQ} {DQ} MatMul MatMul"),
        (np.int8, False, f"{DQ} {DQ} Transpose MatMul MatMul"),
        (ml_dtypes.float8_e4m3fn, True, f"{DQ} {DQ} Transpose MatMul MatMul"),
    ],
)
def test_a_narrow_transpose_keeps_its_channels(dtype, transposes_int8, expected):
    text = f"""(float[2,32] x) => (y) {{
        a = {DQ}<axis=1>(w, s) b = {DQ}<axis=0>(v, s) h = MatMul(x, a) y = MatMul(h, b)}}"""
    model = build(text, w=W.astype(dtype), v=W.T.astype(dtype), s=np.linspace(1, 2, 40))
    check(ShareWeights(transposes_int8=transposes_int8), model, expected)
    assert matrices(model) == 1


def test_copies_in_two_branches_move_to_the_main_graph():
    choice = branch("t = Mul(x, w)", "e = Add(x, v)")
    model = build(f"(float[32,40] x, bool c) => (y) {{y = {choice}}}", w=W, v=W)
    for name, graph in zip("wv", model.graph.subgraphs(), strict=True):
        graph.register_initializer(model.graph.initializers.pop(name))
    check(ShareWeights(), model, "If Mul Add")
    assert matrices(model) == len(model.graph.initializers) == 1


def test_leaves_weights_that_differ_in_one_value():
    other = W.copy()
    other[-1, 0] += 1
    text = "(float[32,40] x) => (y) {h = Mul(x, w) y = Add(h, v)}"
    check_untouched(ShareWeights(), build(text, w=W, v=other))
