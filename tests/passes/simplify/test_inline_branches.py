import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.inline_branches import InlineBranches

NESTED = branch(
    "t = " + branch("i = Relu(x)  t = Add(i, w)").replace("(t)", "(u)").replace("t =", "u =")
)


@pytest.mark.parametrize(
    ("condition", "ops"), [(True, "Relu Add Identity Identity"), (False, "Neg Identity")]
)
def test_the_branch_that_is_taken_replaces_the_if(condition, ops):
    model = build(f"(float[3] x) => (float[3] y) {{y = {NESTED}}}", c=condition, w=(3,))
    check(InlineBranches(), model, ops)


def test_a_condition_that_is_fed_keeps_its_if():
    text = f"(float[3] x, bool c) => (float[3] y) {{y = {branch('t = Relu(x)')}}}"
    check_untouched(InlineBranches(), build(text))
