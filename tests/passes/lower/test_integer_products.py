import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.lower.integer_products import IntegerProducts

NAMES = ["MatMul_0", "Gemm_0"]
MEASURED = "q, s, z = DynamicQuantizeLinear(x) a = DequantizeLinear(q, s, z)"
STORED = "q = QuantizeLinear(x, step, middle) a = DequantizeLinear(q, step, middle)"
KERNEL = "DynamicQuantizeLinear MatMulInteger Mul Cast Mul"


def graph(nodes, shape="N,3,6", rounding=MEASURED, axis=1, zeros=0):
    # Seven bits, which no CPU saturates on.
    points = np.random.default_rng(0).integers(-63, 64, (6, 4), np.int8)
    text = f"""(float[{shape}] x) => (y) {{
        {rounding} w = DequantizeLinear<axis={axis}>(points, scales, zeros) {nodes}
    }}"""
    grid = {"scales": np.linspace(0.01, 0.04, 4), "zeros": np.full(4, zeros, np.int8)}
    others = {"b": (4,), "gain": (4,), "rows": (3, 1), "step": 0.02, "middle": np.uint8(128)}
    return build(text, points=points if axis else points.T, **grid, **others)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = MatMul(a, w)", KERNEL),
        ("p = MatMul(a, w) y = Add(b, p)", f"{KERNEL} Add"),
        ("p = MatMul(a, w) h = Add(p, b) y = Mul(h, gain)", f"{KERNEL} Add"),
        ("p = MatMul(a, w) y = Mul(step, p)", KERNEL),
        ("p = MatMul(a, w) y = Mul(p, rows)", f"{KERNEL} Mul"),
    ],
)
def test_the_kernel_takes_the_bias_and_a_factor_for_each_channel(nodes, expected):
    check(IntegerProducts(NAMES), model := graph(nodes), expected)
    assert model.graph[1].name == "MatMul_0"


def test_a_transposed_gemm_gets_the_same_kernel():
    model = graph("y = Gemm<transB=1>(a, w, b)", "N,6", axis=0)
    check(IntegerProducts(NAMES), model, f"{KERNEL} Add")


@pytest.mark.parametrize(
    "case",
    [
        {"nodes": "y = MatMul(a, w)", "rounding": STORED},
        {"nodes": "y = MatMul(a, w)", "zeros": 3},
        {"nodes": "y = Gemm<alpha=2.0>(a, w)", "shape": "N,6"},
    ],
    ids=str,
)
def test_leaves_what_the_kernel_cannot_do(case):
    check_untouched(IntegerProducts(NAMES), graph(**case))
