import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.unfuse_layers import UnfuseLayers


def fused(node, given, opset=21, **constants):
    rank = ",".join("?" * len(given.split(",")))
    text = f"(float[{given}] x) => (float[{rank}] y) {{y = com.microsoft.{node}}}"
    return build(text, opset, **constants)


@pytest.mark.parametrize("opset", [10, 21])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", ""), ("LeakyRelu", "0.3"), ("HardSigmoid", "0.1, 0.7"), ("Clip", "-1.0, 2.0")],
)
def test_a_convolution_keeps_its_addend_and_activation(activation, parameters, opset):
    listed = f", activation_params=[{parameters}]" if parameters else ""
    node = f'FusedConv<pads=[1,1,1,1], activation="{activation}"{listed}>(x, w, b, x)'
    model = fused(node, "1,4,5,5", opset, w=(4, 4, 3, 3), b=(4,))
    check(UnfuseLayers(), model, f"Conv Add {activation}")
    assert model.graph[0].name == "FusedConv_0"


def test_a_gemm_keeps_its_attributes():
    node = 'FusedGemm<transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.3>(x, w, b)'
    check(UnfuseLayers(), fused(node, "N,4", w=(6, 4), b=(6,)), "Gemm LeakyRelu")


@pytest.mark.parametrize(
    ("node", "given", "stored", "expected"),
    [
        ("<alpha=0.5, transB=1>(x, w)", "N,5,4", (6, 4), "MatMul"),
        ("<transA=1>(x, w)", "N,4,5", (4, 6), "Transpose MatMul"),
        ("<alpha=3.0, transA=1, transB=1>(w, x)", "N,5,4", (4, 6), "Transpose MatMul"),
    ],
)
def test_the_weight_takes_the_factor_and_its_transpose(node, given, stored, expected):
    check(UnfuseLayers(), fused(f"FusedMatMul{node}", given, w=stored), expected)


@pytest.mark.parametrize(
    "node",
    [
        "FusedMatMul<transB=1>(x, x)",
        "FusedMatMul<transBatchA=1>(x, w)",
        'FusedGemm<activation="ScaledTanh">(x, w)',
    ],
)
def test_leaves_what_has_no_weight_or_no_standard_form(node):
    check_untouched(UnfuseLayers(), fused(node, "4,4", w=(4, 4)))
