import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.swap_operands import SwapOperands


@pytest.mark.parametrize(
    ("product", "given", "stored", "expected"),
    [
        ("MatMul(w, x)", "32", (40, 32), "MatMul"),
        ("MatMul(w, x)", "N,32,5", (40, 32), "Transpose MatMul Transpose"),
        ("Gemm<transB=1>(w, x, b)", "5,32", (40, 32), "MatMul Transpose Add"),
        (
            "Gemm<transA=1, alpha=-2.0, beta=0.5>(w, x, b)",
            "32,5",
            (32, 40),
            "Transpose Mul MatMul Transpose Add",
        ),
    ],
)
def test_the_weight_ends_on_the_right(product, given, stored, expected):
    model = build(f"(float[{given}] x) => (y) {{y = {product}}}", w=stored, b=(40, 1))
    name = model.graph[0].name
    check(SwapOperands(), model, expected)
    assert model.graph.node(name).inputs[1].const_value.shape == (32, 40)


@pytest.mark.parametrize(
    ("operands", "stored"), [("x, w", (32, 32)), ("w, x", (2, 32, 32)), ("w, x", (2, 32))]
)
def test_leaves_a_right_batched_or_small_weight(operands, stored):
    text = f"(float[32,32] x) => (y) {{y = MatMul({operands})}}"
    check_untouched(SwapOperands(), build(text, w=stored))
