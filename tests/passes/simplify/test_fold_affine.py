import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.fold_affine import FoldAffine

IMAGE = "(float[2,4,4,4] x) => (y)"
NORM = {"gamma": (4,), "beta": (4,), "mean": (4,), "variance": [0.5, 1.0, 2.0, 1e-3]}


@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Conv(x, w)", (4, 4, 3, 3)),
        ("Conv(x, w, mean)", (4, 4, 3, 3)),
        ("Conv<group=2>(x, w, mean)", (4, 2, 3, 3)),
        ("Conv<group=4>(x, w)", (4, 1, 3, 3)),
        ("ConvTranspose(x, w, mean)", (4, 4, 2, 2)),
    ],
)
def test_folds_a_batch_norm(layer, weight):
    norm = "BatchNormalization<epsilon=0.01>(h, gamma, beta, mean, variance)"
    model = build(f"{IMAGE} {{h = {layer} y = {norm}}}", w=weight, **NORM)
    check(FoldAffine(), model, model.graph[0].op_type)
    assert len(model.graph.initializers) == 2


@pytest.mark.parametrize("shape", [(), (4, 1, 1), (1, 4, 1, 1)])
@pytest.mark.parametrize("step", ["Mul(h, k)", "Mul(k, h)", "Div(h, k)", "Add(k, h)", "Sub(h, k)"])
def test_folds_arithmetic(step, shape):
    text = f"{IMAGE} {{h = Conv(x, w, b) y = {step}}}"
    check(FoldAffine(), build(text, w=(4, 4, 1, 1), b=(4,), k=shape), "Conv")


@pytest.mark.parametrize("transposed", [0, 1])
def test_folds_a_chain_into_a_gemm(transposed):
    text = f"""(float[N,4] x) => (y) {{
        h = Gemm<transB={transposed}>(x, w) i = Add(h, k) j = Mul(i, k) y = Sub(j, k)}}"""
    check(FoldAffine(), build(text, w=(4, 4), k=(4,)), "Gemm")


def test_a_shift_keeps_a_weight_shared_and_the_other_bias_as_it_was():
    text = "(float[2,4] x) => (y, z) {h = Gemm(x, w, b) y = Add(h, k) z = Gemm(x, w, b)}"
    model = build(text, w=(4, 4), b=(4,), k=(4,))
    check(FoldAffine(), model, "Gemm Gemm")
    assert model.graph[0].inputs[1] is model.graph[1].inputs[1]


def test_folds_in_a_subgraph():
    text = f"(float[2,4] x, bool c) => (y) {{y = {branch('h = Gemm(x, w) t = Mul(h, k)')}}}"
    check(FoldAffine(), build(text, w=(4, 4), k=(4,)), "If Gemm Neg")


@pytest.mark.parametrize(
    ("step", "k"),
    [
        ("Mul(h, k)", (4,)),  # Along the width, which is as long as the channels.
        ("Mul(h, k)", (4, 4, 1)),
        ("Add(h, k)", (1, 1, 4, 1, 1)),
        ("Div(k, h)", ()),
        ("Sub(k, h)", ()),
        ("Div(h, k)", 0.0),
        ("Add(h, k)", -1e9),
        ("Add(h, k)", np.nan),
        ("Mul(h, x)", ()),
        ("Mul(h, h)", ()),
    ],
)
def test_leaves_what_is_not_a_tame_number_for_each_channel(step, k):
    model = build(f"{IMAGE} {{h = Conv(x, w) y = {step}}}", w=(4, 4, 1, 1), k=k)
    check_untouched(FoldAffine(), model)


@pytest.mark.parametrize(
    "rest",
    [
        "(y, h) {h = Gemm(x, w) y = Mul(h, k)}",
        "(y, z) {h = Gemm(x, w) y = Mul(h, k) z = Relu(h)}",
        "(y, z) {h = Gemm(x, w) y = Mul(h, k) z = Gemm(x, w)}",
        "(y) {h = Gemm(x, w, x) y = Mul(h, k)}",
        "(y) {h = Gemm<beta=2.0>(x, w, k) y = Add(h, k)}",
        "(y) {h = MatMul(x, w) y = Mul(h, k)}",
        f"(y) {{h = Gemm(x, w) y = {branch('t = Mul(h, k)')}}}",
    ],
)
def test_leaves_layers_that_cannot_take_it(rest):
    check_untouched(FoldAffine(), build(f"(float[2,4] x, bool c) => {rest}", w=(4, 4), k=(4,)))


def test_does_not_scale_a_grouped_conv_transpose():
    text = f"{IMAGE} {{h = ConvTranspose<group=2>(x, w) y = Mul(h, k)}}"
    check_untouched(FoldAffine(), build(text, w=(4, 2, 2, 2), k=(4, 1, 1)))
