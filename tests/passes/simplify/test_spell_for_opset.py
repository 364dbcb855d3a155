import numpy as np
import pytest
from fixtures.passes import assert_same_outputs, build, check_untouched, ops

from onnxq.passes.simplify.spell_for_opset import SpellForOpset

CASES = [
    ("a, b, y = Split<axis=1, num_outputs=3>(x)", 18, "Split"),
    ("y = Shape<start=1>(x)", 15, "Shape Slice"),
    ("y = Shape<start=-3, end=-1>(x)", 15, "Shape Slice"),
    ("y = Reshape<allowzero=1>(x, flat)", 14, "Reshape"),
]


def graph(nodes):
    return build(f"(float[N,8,2] x) => (y) {{{nodes}}}", 18, flat=np.array([-1, 2]))


@pytest.mark.parametrize(("nodes", "since", "expected"), CASES)
def test_the_node_runs_alike_in_the_opset_before_its_attribute(nodes, since, expected):
    model = graph(nodes)
    check_untouched(SpellForOpset(since), model)
    assert SpellForOpset(since - 1)(model).modified
    model.opset_imports[""] = since - 1
    assert ops(model) == expected
    assert_same_outputs(model, graph(nodes))
