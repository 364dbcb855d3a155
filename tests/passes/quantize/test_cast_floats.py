import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import apply, assert_same_outputs, branch, build, check, check_untouched

from onnxq.passes.core.graph import values_by_name
from onnxq.passes.lower.emulate_half_precision import EmulateHalfPrecision
from onnxq.passes.quantize.cast_floats import CastFloats

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def narrow(model, expected, names=None, keep=()):
    """Narrow the named nodes, by default all but casts and rounding. Return each tensor's type."""
    passive = ("Cast", "QuantizeLinear", "DequantizeLinear")
    names = names or [n.name for n in model.graph.all_nodes() if n.op_type not in passive]
    check(CastFloats(names, HALF, keep), model, expected, tolerance=5e-3)
    return {name: value.dtype for name, value in values_by_name(model).items()}


def test_casts_only_at_the_ends_and_stores_weights_narrow():
    text = "(float[N,4] x) => (y) {h = Gemm(x, w, b) y = Tanh(h)}"
    model = build(text, w=(4, 4), b=(4,))
    assert narrow(model, "Cast Gemm Tanh Cast")["h"] == HALF
    assert [value.dtype for value in model.graph.initializers.values()] == [HALF, HALF]


def test_a_float32_node_gets_casts_and_its_own_copy_of_a_shared_weight():
    text = "(float[2,4] x) => (y) {h = MatMul(x, w) i = MatMul(h, w) y = MatMul(i, w)}"
    model = build(text, w=(4, 4))
    names = ["MatMul_0", "MatMul_1", "MatMul_2"]
    types = narrow(model, "Cast MatMul Cast MatMul Cast MatMul Cast", names, keep=["MatMul_1"])
    assert (types["h"], types["i"], types["w"]) == (HALF, FLOAT, FLOAT)
    assert len(model.graph.initializers) == 2


def test_readers_share_a_cast_and_read_an_output_before_it_widens():
    model = build("(float[4] x) => (y, z) {y = Tanh(x) z = Add(x, y)}")
    narrow(model, "Cast Tanh Cast Add Cast")
    assert model.graph[3].inputs[1].producer().op_type == "Tanh"


def test_operands_that_must_be_float32_stay_so():
    model = build("(float[1,1,2,2] x) => (y) {y = Resize(x, , s)}", s=[1.0, 1.0, 2.0, 2.0])
    assert narrow(model, "Cast Resize Cast")["s"] == FLOAT


def test_subgraphs_keep_their_interface():
    choice = branch("t = MatMul(h, w)", "e = MatMul(x, w)")
    model = build(f"(float[2,4] x, bool c) => (y) {{h = Tanh(x) y = {choice}}}", w=(4, 4))
    types = narrow(model, "Cast Tanh If MatMul Cast Cast MatMul Cast")
    assert (types["h"], types["t"], types["e"]) == (HALF, FLOAT, FLOAT)


def test_a_loop_carries_float32():
    body = "b (int64 i, bool go, float[4] s) => (bool on, float[4] t) {on = Not(no) t = Tanh(s)}"
    model = build(f"(float[4] x) => (float[4] y) {{y = Loop(n, , x) <body={body}>}}", n=3, no=False)
    types = narrow(model, "Loop Not Cast Tanh Cast")
    assert (types["s"], types["t"]) == (FLOAT, FLOAT)


@pytest.mark.parametrize(
    ("keep", "expected"), [([], "Cast Tanh Cast"), (["Cast_0"], "Cast Cast Tanh Cast")]
)
def test_integers_are_cast_straight_to_the_narrow_type(keep, expected):
    narrow(build("(int64[8] x) => (y) {h = Cast<to=1>(x) y = Tanh(h)}"), expected, keep=keep)


def test_a_stored_weight_is_restored_in_the_type_of_its_reader():
    text = "(float[2,2] x) => (y) {w = DequantizeLinear(q, s) y = MatMul(x, w)}"
    model = build(text, q=np.array([[1, -7], [90, 3]], np.int8), s=0.25)
    assert narrow(model, "DequantizeLinear Cast MatMul Cast")["w"] == HALF


def test_integer_activations_keep_float32_scales():
    text = "(float[8] x) => (y) {q = QuantizeLinear(x, s) h = DequantizeLinear(q, s) y = Tanh(h)}"
    types = narrow(build(text, s=0.01), "QuantizeLinear DequantizeLinear Cast Tanh Cast")
    assert (types["s"], types["h"]) == (FLOAT, FLOAT)


@pytest.mark.parametrize(
    ("casts_scales", "expected", "dtype"),
    [
        (True, "DequantizeLinear Cast Add Cast", HALF),
        (False, "DequantizeLinear Cast Cast Add Cast", FLOAT),
    ],
)
def test_the_scale_of_a_weight_follows_its_reader_unless_told_not_to(casts_scales, expected, dtype):
    text = "(float[2] x) => (y) {w = DequantizeLinear(q, s) y = Add(x, w)}"
    model = build(text, q=np.int8([3, -5]), s=0.25)
    check(CastFloats(["Add_0"], HALF, casts_scales=casts_scales), model, expected, tolerance=5e-3)
    assert values_by_name(model)["s_1" if casts_scales else "s"].dtype == dtype


def test_bfloat16():
    text = "(float[2,4] x) => (y) {y = MatMul(x, w)}"
    model, dtype = build(text, w=(4, 4)), ir.DataType.BFLOAT16
    apply(CastFloats(["MatMul_0"], dtype), model, "Cast MatMul Cast")
    assert [value.dtype for value in model.graph[1].inputs] == [dtype, dtype]
    EmulateHalfPrecision([dtype])(model)  # The CPU has no kernel for it.
    assert_same_outputs(model, build(text, w=(4, 4)), tolerance=2e-2)


@pytest.mark.parametrize(
    "text",
    [
        "(int64[4] x) => (y) {y = Neg(x)}",
        "(double[4] x) => (y) {y = Neg(x)}",
        "(float[4] x) => (y) {y = SequenceConstruct(x, x)}",
        "(float[4,4] x) => (y) {y = EyeLike<dtype=1>(x)}",
        "(float[4] x) => (y, s, z) {y, s, z = DynamicQuantizeLinear(x)}",
    ],
)
def test_leaves_nodes_that_cannot_change_type(text):
    model = build(text)
    check_untouched(CastFloats([model.graph[0].name], HALF), model)
