import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.remove_no_ops import RemoveNoOps

NO_OPS = ["Identity({})", "Cast<to=1>({})", "Dropout({})", "Dropout({}, ratio, no)"]


def graph(rest):
    return build(f"(float[8] x, bool c) => {rest}", ratio=0.5, no=False, yes=True)


@pytest.mark.parametrize("no_op", NO_OPS)
def test_removes_them_at_the_input_and_at_the_output(no_op):
    model = graph(f"(y) {{h = {no_op.format('x')} i = Sin(h) y = {no_op.format('i')}}}")
    check(RemoveNoOps(), model, "Sin")


def test_removes_a_chain_and_a_dropout_whose_mask_is_unread():
    model = graph("(y) {h = Sin(x) i, mask = Dropout(h) j = Identity(i) y = Identity(j)}")
    check(RemoveNoOps(), model, "Sin")


def test_two_outputs_keep_their_names():
    model = graph("(y, z) {h = Sin(x) y = Identity(h) z = Identity(y)}")
    check(RemoveNoOps(), model, "Sin Identity")


def test_a_subgraph_keeps_one_node_to_return_an_outer_tensor():
    choice = branch("i = Identity(h) t = Identity(i)", "j = Cos(h) e = Identity(j)")
    model = graph(f"(y) {{g = Sin(x) h = Identity(g) y = {choice}}}")
    check(RemoveNoOps(), model, "Sin If Identity Cos")


@pytest.mark.parametrize(
    "rest",
    [
        "(y) {y = Identity(x)}",
        "(y) {y = Identity(ratio)}",
        "(h, y) {h = Sin(x) y = Identity(h)}",
        "(y) {h = Cast<to=10>(x) y = Cast<to=1>(h)}",
        "(y) {h = Dropout(x, ratio, yes) y = Sin(h)}",
        "(y) {h = Dropout(x, ratio, c) y = Sin(h)}",
        "(y, mask) {h, mask = Dropout(x) y = Sin(h)}",
        "(y) {h, mask = Dropout(x) y = Where(mask, h, x)}",
    ],
)
def test_leaves_nodes_that_are_needed(rest):
    check_untouched(RemoveNoOps(), graph(rest))
