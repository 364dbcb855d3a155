import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.matmul_to_gemm import MatMulToGemm


def linear(rows, bias=(5,), result=None):
    text = f"(float[{rows}4] x) => (float[{result or rows}5] y) {{p = MatMul(x, w) y = Add(b, p)}}"
    return build(text, w=(4, 5), b=bias)


@pytest.mark.parametrize(
    ("model", "ops"),
    [
        (("2,",), "Gemm"),
        (("2,3,",), "Reshape Gemm Reshape"),
        (("",), "Reshape Gemm Reshape"),
        (("2,", (1, 1, 5), "1,2,"), "Gemm Reshape"),
    ],
)
def test_a_product_takes_in_its_bias(model, ops):
    check(MatMulToGemm(), linear(*model), ops)


@pytest.mark.parametrize("model", [("N,",), ("2,", (2, 5))])
def test_a_dynamic_shape_or_an_addend_that_is_no_bias_stays(model):
    check_untouched(MatMulToGemm(), linear(*model))
