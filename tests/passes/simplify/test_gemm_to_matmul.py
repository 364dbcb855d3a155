import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.gemm_to_matmul import GemmToMatMul


def flattened(shape="2,3,8", back=(2, 3, 5), attributes="", weight=(8, 5), bias=(5,)):
    text = f"""(float[{shape}] x) => (y) {{ rows = Reshape(x, flat)
        product = Gemm{attributes}(rows, w{", b" if bias else ""})  y = Reshape(product, back) }}"""
    return build(text, flat=[-1, 8], back=list(back), w=weight, b=bias)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, "MatMul Add"),
        ({"bias": ()}, "MatMul"),
        ({"attributes": "<transB=1>", "weight": (5, 8)}, "MatMul Add"),
        ({"shape": "2,3,4,2"}, "Reshape MatMul Add"),
        ({"back": (3, 2, 5)}, "Reshape MatMul Add Reshape"),
        ({"back": (2, 15)}, "Reshape MatMul Add Reshape"),
    ],
    ids=str,
)
def test_only_the_reshapes_that_matter_stay(case, expected):
    check(GemmToMatMul(), flattened(**case), expected)


@pytest.mark.parametrize("case", [{"attributes": "<alpha=2.0>"}, {"bias": (6, 5)}], ids=str)
def test_leaves_any_other_gemm(case):
    check_untouched(GemmToMatMul(), flattened(**case))
