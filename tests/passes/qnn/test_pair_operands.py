import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.pair_operands import PairOperands


def graph(call):
    return build(f"(float[3] a, float[3] b, float[2,3] c) => (float[2,3] y) {{y = {call}}}")


@pytest.mark.parametrize(
    ("call", "ops"),
    [
        ("Sum(a, b, c)", "Add Add"),
        ("Mean(a, c)", "Add Mul"),
        ("Max(a, b, c)", "Max Max"),
        ("Min(c)", "Identity"),
    ],
)
def test_each_node_gets_two_inputs(call, ops):
    check(PairOperands(), graph(call), ops)


def test_a_pair_stays():
    check_untouched(PairOperands(), graph("Max(a, c)"))
