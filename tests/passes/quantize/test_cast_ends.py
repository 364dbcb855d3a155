import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.passes import branch, build, check_untouched, feeds, ops, run

from onnxq.passes.quantize.cast_ends import CastEnds

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
DOWN, UP = "Cast<to=10>", "Cast<to=1>"
IN_HALF = f"a = {DOWN}(x) b = Tanh(a) y = {UP}(b)"
CHOICE = branch(f"a = {DOWN}(x) b = Tanh(a) t = {UP}(b)")


@pytest.mark.parametrize(
    ("outputs", "nodes", "expected"),
    [
        ("y", IN_HALF, "Tanh"),
        ("y", "y = Tanh(x)", "Cast Tanh Cast"),
        ("y, z", f"{IN_HALF} z = Neg(y)", "Tanh Cast Neg Cast Cast"),
        ("y, z", f"{IN_HALF} z = {UP}(b)", "Tanh Identity"),
        ("y", f"a = {DOWN}(x) y = {UP}(a)", "Identity"),
        ("y, n", f"n = Shape(x) y = {UP}(n)", "Shape Cast"),
        ("float[4] x, float[4] k, float[4] y", "y = Add(x, k)", "Cast Add Cast Cast"),
        ("y", f"y = {CHOICE}", "Cast If Tanh Neg Cast"),
        ("y", f"y = {branch('t = Tanh(x)')}", "Cast If Tanh Neg Cast"),
    ],
)
def test_only_nodes_in_float32_have_a_cast(outputs, nodes, expected):
    text = f"(float[4] x, bool c) => ({outputs}) {{{nodes}}}"
    model, before = build(text, k=(4,)), build(text, k=(4,))
    assert CastEnds(HALF, FLOAT)(model).modified
    assert ops(model) == expected
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    old_ends, new_ends = ([*x.graph.inputs, *x.graph.outputs] for x in (before, model))
    assert [(x.name, x.dtype) for x in new_ends] == [
        (x.name, HALF if x.dtype == FLOAT else x.dtype) for x in old_ends
    ]
    for narrow, wide in zip(feeds(model), feeds(before), strict=True):
        for got, want in zip(run(model, narrow), run(before, wide), strict=True):
            np.testing.assert_allclose(got, want, atol=4e-3)
    check_untouched(CastEnds(HALF, FLOAT), model)


def test_leaves_other_types_and_sequences():
    model = build("(uint8[4] x, seq(float[4]) s) => (y, t) {y = Identity(x) t = Identity(s)}")
    check_untouched(CastEnds(HALF, FLOAT), model)
