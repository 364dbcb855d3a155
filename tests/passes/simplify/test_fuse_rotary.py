import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.fuse_rotary import FuseRotary

BOUNDS = {"zero": [0], "one": [1], "four": [4], "five": [5], "end": [2**63 - 1], "last": [3]}


def scaled(other="angles", batch=2, middle="four"):
    text = f"""(float[2,2,3,8] x, float[{batch},3,4] angles, float[{batch},3,4] more) => (y) {{
        both = Concat<axis=-1>(angles, {other})
        c = Cos(both)  cs = Mul(c, gain)  cos = Unsqueeze(cs, one)
        s = Sin(both)  ss = Mul(s, gain)  sin = Unsqueeze(ss, one)
        low = Slice(x, zero, {middle}, last)  high = Slice(x, {middle}, end, last)
        minus = Neg(high)  turned = Concat<axis=-1>(minus, low)
        straight = Mul(x, cos)  crossed = Mul(turned, sin)  y = Add(straight, crossed) }}"""
    return build(text, opset=23, gain=1.5, **BOUNDS)


def partial(start="four"):
    text = f"""(float[2,2,3,8] x, float[2,3,2] cos, float[2,3,2] sin) => (y) {{
        low = Slice(x, zero, four, last)  rest = Slice(x, {start}, end, last)
        turned = RotaryEmbedding(low, cos, sin)  y = Concat<axis=-1>(turned, rest) }}"""
    return build(text, opset=23, **BOUNDS)


def test_fuses_scaled_angles():
    check(FuseRotary(), scaled(), "Concat Cos Mul Sin Mul Slice Slice RotaryEmbedding")


def test_fuses_a_partial_rotation():
    check(FuseRotary(), partial(), "RotaryEmbedding")


@pytest.mark.parametrize("case", [{"other": "more"}, {"batch": 1}, {"middle": "five"}], ids=str)
def test_leaves_what_the_operator_would_compute_otherwise(case):
    check_untouched(FuseRotary(), scaled(**case))


def test_leaves_a_join_that_drops_channels():
    check_untouched(FuseRotary(), partial(start="five"))
