import onnx_ir as ir
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.unflatten_gemm import UnflattenGemm


def flattened(shape="2,3,8", back=(2, 3, 5), attributes="", bias=(5,)):
    text = f"""(float[{shape}] x) => (y) {{ rows = Reshape(x, flat)
        product = Gemm{attributes}(rows, w{", b" if bias else ""})  y = Reshape(product, back) }}"""
    return build(text, flat=[-1, 8], back=list(back), w=(8, 5), b=bias)


def test_the_layer_takes_the_leading_axes_as_they_are():
    model = flattened()
    check(UnflattenGemm(), model, "MatMul Add")
    assert model.graph[0].outputs[0].shape == ir.Shape([2, 3, 5])


def test_no_bias_needs_no_add():
    check(UnflattenGemm(), flattened(bias=()), "MatMul")


def test_heads_are_still_joined():
    check(UnflattenGemm(), flattened(shape="2,3,4,2"), "Reshape MatMul Add")


@pytest.mark.parametrize(
    "case",
    [{"back": (3, 2, 5)}, {"back": (2, 15)}, {"attributes": "<alpha=2.0>"}, {"bias": (6, 5)}],
    ids=str,
)
def test_leaves_any_other_gemm(case):
    check_untouched(UnflattenGemm(), flattened(**case))
