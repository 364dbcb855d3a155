import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.normalize_gemm import NormalizeGemm


def gemm(node, b=(5,), w=(4, 5)):
    return build(f"(float[4,4] x, float[4,5] fed) => (y) {{y = {node}}}", w=w, b=b)


@pytest.mark.parametrize(
    ("node", "bias", "weight"),
    [
        ("Gemm<alpha=0.5, beta=3.0>(x, w, b)", (5,), (4, 5)),
        ("Gemm<alpha=-2.0, transA=1, transB=1>(x, w, b)", (5,), (5, 4)),
        ("Gemm<beta=0.0>(x, w, b)", (5,), (4, 5)),
        ("Gemm(x, w, b)", (1, 5), (4, 5)),
        ("Gemm(x, w, b)", (1, 1), (4, 5)),
        ("Gemm<beta=2.0>(x, w, b)", (), (4, 5)),
    ],
)
def test_factors_go_into_the_constants(node, bias, weight):
    model = gemm(node, bias, weight)
    check(NormalizeGemm(), model, "Gemm")
    assert not {"alpha", "beta"} & model.graph[0].attributes.keys()
    assert model.graph[0].inputs[2].shape == (5,)


@pytest.mark.parametrize(
    ("node", "bias", "expected"),
    [
        ("Gemm(x, w, b)", (4, 1), "Gemm Add"),
        ("Gemm(x, w, fed)", (), "Gemm Add"),
        ("Gemm<beta=0.5>(x, w, b)", (4, 5), "Gemm Add"),
        ("Gemm<alpha=2.0, beta=0.5>(x, w, fed)", (), "Mul Gemm Add"),
    ],
)
def test_any_other_bias_becomes_an_add(node, bias, expected):
    check(NormalizeGemm(), gemm(node, bias), expected)


def test_other_readers_of_the_constants_are_unaffected_in_any_graph():
    choice = branch("t = Gemm<alpha=2.0, beta=3.0>(x, w, b)", "e = Gemm(x, w, b)")
    model = build(f"(float[2,4] x, bool c) => (y) {{y = {choice}}}", w=(4, 5), b=(5,))
    check(NormalizeGemm(), model, "If Gemm Gemm")


@pytest.mark.parametrize("node", ["Gemm(x, w)", "Gemm(x, w, b)", "Gemm<alpha=2.0>(x, fed, fed)"])
def test_leaves_plain_gemms_and_those_without_a_weight(node):
    check_untouched(NormalizeGemm(), gemm(node))
