import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import apply, branch, build, check, check_untouched, feeds, run

from onnxq.passes.lower.emulate_half_precision import EmulateHalfPrecision

HALF_TYPES = [ir.DataType.FLOAT16, ir.DataType.BFLOAT16]


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_every_result_is_rounded(code, dtype):
    text = f"""(float[64] x) => (y) {{
        h = Cast<to={code}>(x) i = Mul(h, h) j = Add(i, h) y = Cast<to=1>(j)}}"""
    model = build(text)
    apply(
        EmulateHalfPrecision(HALF_TYPES), model, "Cast Cast Cast Mul Cast Cast Cast Add Cast Cast"
    )
    feed = feeds(model)[0]
    h = feed["x"].astype(dtype)
    np.testing.assert_array_equal(run(model, feed)[0], (h * h + h).astype(np.float32))


def test_an_overflow_between_two_nodes_shows():
    model = build("(float16[2] x) => (y) {h = Mul(x, x) y = Sqrt(h)}")
    apply(EmulateHalfPrecision(HALF_TYPES), model, "Cast Cast Mul Cast Cast Sqrt Cast")
    assert run(model, {"x": np.array([200, 300], np.float16)})[0].tolist() == [200, np.inf]


def test_reaches_subgraphs_and_leaves_results_of_other_types():
    model = build(f"(float16[4] x, bool c) => (y, z) {{y = {branch('t = Abs(x)')} z = ArgMax(y)}}")
    check(EmulateHalfPrecision(HALF_TYPES), model, "If Cast Abs Cast Cast Neg Cast Cast ArgMax")


@pytest.mark.parametrize(
    "text",
    [
        "(float[4] x) => (y) {y = Neg(x)}",
        "(bfloat16[4] x) => (y) {y = Neg(x)}",
        "(float16[4] x) => (y) {y = Cast<to=1>(x)}",
        "(float16[4] x) => (y) {y = SequenceConstruct(x, x)}",
        "(float16[4,4] x) => (y) {y = EyeLike<dtype=10>(x)}",
    ],
)
def test_leaves_other_nodes(text):
    check_untouched(EmulateHalfPrecision([ir.DataType.FLOAT16]), build(text))
