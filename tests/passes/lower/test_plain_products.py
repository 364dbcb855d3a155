import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.lower.plain_products import PlainProducts

NAMES = ["MatMul_0", "Gemm_0"]
RESTORED = "w = DequantizeLinear<axis=0>(points, scales)"


def graph(nodes, outputs="y"):
    points = np.random.default_rng(0).integers(-127, 128, (16, 16), np.int8)
    text = f"(float[N,16] x, bool c) => ({outputs}) {{{nodes}}}"
    return build(text, points=points, scales=np.linspace(0.01, 0.04, 16), b=(16,))


def test_a_transposed_weight_is_stored_the_other_way_round():
    model = graph(f"{RESTORED} y = Gemm<transB=1>(x, w, b)")
    check(PlainProducts(NAMES), model, "DequantizeLinear MatMul Add")


def test_a_weight_that_others_read_stays_stored_once():
    model = graph(f"{RESTORED} y = Gemm<transB=1>(x, w) z = Cast<to=1>(points)", "y, z")
    check(PlainProducts(NAMES), model, "Transpose DequantizeLinear MatMul Cast")


def test_a_branch_gets_its_own_view_of_an_outer_weight():
    model = graph(f"y = {branch(f'{RESTORED} t = MatMul(x, w)')}")
    check(PlainProducts(NAMES), model, "If Transpose Transpose DequantizeLinear MatMul Neg")


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm<transB=1, alpha=2.0>(x, w)"])
def test_leaves_a_plain_product_and_a_scaled_one(product):
    check_untouched(PlainProducts(NAMES), graph(f"{RESTORED} y = {product}"))
