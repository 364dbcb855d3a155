import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.targets.web.passes.replace_sums import ReplaceSums


@pytest.mark.parametrize(
    ("kind", "terms", "expected"),
    [
        ("float", "x", "LeakyRelu"),
        ("float16", "x", "LeakyRelu"),
        ("double", "x", "Identity"),
        ("float", "x, z", "Add"),
        ("float", "z, x, x, z", "Add Add Add"),
    ],
)
def test_a_sum_of_any_length(kind, terms, expected):
    model = build(f"({kind}[N,4] x, {kind}[4] z) => (y) {{y = Sum({terms})}}")
    check(ReplaceSums(), model, expected)


def test_a_sum_in_a_branch():
    model = build(f"(float[N,4] x, bool c) => (y) {{y = {branch('t = Sum(x, x)')}}}")
    check(ReplaceSums(), model, "If Add Neg")


@pytest.mark.parametrize(("left", "expected"), [("x", "Add"), ("d", "LeakyRelu Add")])
def test_only_a_quantized_product_stays_apart_from_its_bias(left, expected):
    text = f"""(float[N,4] x) => (y, d) {{
        q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) p = MatMul({left}, w) y = Sum(b, p)
    }}"""
    model = build(text, s=np.float32(0.02), w=(4, 5), b=(5,))
    check(ReplaceSums(), model, f"QuantizeLinear DequantizeLinear MatMul {expected}")


def test_leaves_an_add():
    check_untouched(ReplaceSums(), build("(float[4] x) => (y) {y = Add(x, x)}"))
