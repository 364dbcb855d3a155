import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.fold_views import FoldViews

CONSTANTS = {"flat": [-1], "same": [2, 3, 1], "zero": [0], "far": [9], "one": [1], "back": [-1]}
CONSTANTS |= {"every": np.arange(6).reshape(2, 3, 1), "swapped": [1, 0], "start": [-9]}


def graph(nodes):
    return build(f"(float[2,3,1] x) => (float[A,B,C] y) {{{nodes} y = Neg(v)}}", **CONSTANTS)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("f = Reshape(x, flat)  v = Gather(f, every)", "Neg"),
        ("s = Slice(x, zero, far)  e = Expand(s, same)  v = Concat <axis = 0> (e)", "Neg"),
        (
            "f = Flatten(x)  u = Unsqueeze(f, zero)  v = Transpose <perm = [1,0,2]> (u)",
            "Reshape Neg",
        ),
    ],
)
def test_nodes_that_move_no_value_become_at_most_one_reshape(nodes, left):
    check(FoldViews(), graph(nodes), left)


@pytest.mark.parametrize(
    "nodes",
    [
        "v = Gather(x, swapped)",
        "v = Transpose <perm = [1,0,2]> (x)",
        "v = Slice(x, back, start, one, back)",
        "v = Slice(x, zero, one)",
    ],
)
def test_nodes_that_reorder_or_drop_values_stay(nodes):
    check_untouched(FoldViews(), graph(nodes))


def test_an_output_keeps_its_node_and_a_dynamic_shape_its_views():
    text = "(float[{},3,1] x) => (float[A,B,C] y) {{y = Slice(x, zero, far)}}"
    check_untouched(FoldViews(), build(text.format("N"), **CONSTANTS))
    static = "(float[2,3,1] x) => (float[2,3,1] y) {y = Slice(x, zero, far)}"
    check(FoldViews(), build(static, **CONSTANTS), "Reshape")
