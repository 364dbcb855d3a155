import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.widen_booleans import WidenBooleans

WIDENING = WidenBooleans()


def graph(call):
    nodes = f"b = Greater(x, zero)  r = {call}  y = Cast <to = 1> (r)"
    return build(f"(float[3] x) => (float[3] y) {{{nodes}}}", zero=0.0, order=[2, 0, 0])


@pytest.mark.parametrize(
    ("call", "ops"),
    [("Gather(b, order)", "Cast Gather Cast"), ("Equal(b, b)", "Cast Cast Equal")],
)
def test_a_named_operator_gets_integers(call, ops):
    check(WIDENING, graph(call), f"Greater {ops} Cast")


@pytest.mark.parametrize("call", ["Not(b)", "Gather(x, order)"])
def test_other_operators_and_other_types_stay(call):
    check_untouched(WIDENING, graph(call))
