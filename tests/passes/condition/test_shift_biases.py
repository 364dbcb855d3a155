import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched, ops

from onnxq.passes.condition.shift_biases import ShiftBiases

SHIFT = np.array([1.0, -2.0, 0.5, 0.0])


@pytest.mark.parametrize(
    ("shape", "nodes", "weight", "name"),
    [
        ("1,4,4,4", "{} = Conv(x, w)", (4, 4, 1, 1), "Conv_0"),
        ("1,4,4,4", "{} = Conv<group=4>(x, w, b)", (4, 1, 1, 1), "Conv_0"),
        ("1,4,4,4", "{} = ConvTranspose<group=2>(x, w)", (4, 2, 1, 1), "ConvTranspose_0"),
        ("4,4", "{} = Gemm<transB=1>(x, w, b)", (4, 4), "Gemm_0"),
        ("2,4,4", "p = MatMul(x, w) {} = Add(b, p)", (4, 4), "MatMul_0"),
    ],
)
def test_shifts_each_channel_without_a_new_node(shape, nodes, weight, name):
    head, constants = f"(float[{shape}] x) => (y)", {"w": weight, "b": (4,)}
    shift = SHIFT.reshape(4, *[1] * (len(weight) - 2))
    model = build(f"{head} {{{nodes.format('y')}}}", **constants)
    like = build(f"{head} {{{nodes.format('h')} y = Add(h, s)}}", **constants, s=shift)
    check(ShiftBiases({name: SHIFT}), model, ops(model), like=like, settles=False)


def test_a_shared_bias_moves_only_for_the_named_layer_in_its_subgraph():
    def model_with(nodes):
        text = f"(float[2,4] x, bool c) => (y) {{y = {branch(nodes, 'e = Gemm(x, w, b)')}}}"
        return build(text, w=(4, 4), b=(4,), s=SHIFT)

    model, like = model_with("t = Gemm(x, w, b)"), model_with("h = Gemm(x, w, b) t = Add(h, s)")
    check(ShiftBiases({"Gemm_0": SHIFT}), model, "If Gemm Gemm", like=like, settles=False)


@pytest.mark.parametrize("shifts", [{}, {"Gemm_0": np.zeros(4)}])
def test_no_shift_adds_no_bias(shifts):
    check_untouched(ShiftBiases(shifts), build("(float[2,4] x) => (y) {y = Gemm(x, w)}", w=(4, 4)))
