import numpy as np
import pytest
from fixtures.passes import assert_same_outputs, build, check_untouched, ops

from onnxq.passes.simplify.downgrade_nodes import DowngradeNodes, misfit_of

CASES = [
    ("a, b, y = Split<axis=1, num_outputs=3>(x)", 18, "Split"),
    ("y = Shape<start=1>(x)", 15, "Shape Slice"),
    ("y = Shape<start=-3, end=-1>(x)", 15, "Shape Slice"),
    ("y = Reshape<allowzero=1>(x, flat)", 14, "Reshape"),
    ("y = ReduceMax<keepdims=0, noop_with_empty_axes=1>(x, flat)", 18, "ReduceMax"),
    ("y = AveragePool<kernel_shape=[2], dilations=[1]>(x)", 19, "AveragePool"),
    ("y = Cast<to=11, saturate=1>(x)", 19, "Cast"),
    ('y = GridSample<mode="cubic">(image, grid)', 20, "GridSample"),
]


def graph(nodes):
    constants = {"flat": np.array([-1, 1]), "image": (1, 2, 4, 4), "grid": (1, 3, 3, 2)}
    return build(f"(float[N,8,2] x) => (y) {{{nodes}}}", 21, **constants)


@pytest.mark.parametrize(("nodes", "since", "expected"), CASES)
def test_the_node_runs_alike_in_the_opset_before_its_attribute(nodes, since, expected):
    model = graph(nodes)
    check_untouched(DowngradeNodes(since), model)
    assert DowngradeNodes(since - 1)(model).modified
    assert not any(misfit_of(node, 21, since - 1) for node in model.graph)
    model.opset_imports[""] = since - 1
    assert ops(model) == expected
    assert_same_outputs(model, graph(nodes))


@pytest.mark.parametrize(
    ("nodes", "lacking"),
    [
        ("y = AveragePool<kernel_shape=[2], dilations=[2]>(x)", "dilations"),
        ("y = RoiAlign(image, x, flat)", "coordinate_transformation_mode"),
        ("y = ReduceMax<noop_with_empty_axes=1>(x)", "noop_with_empty_axes"),
        ("axes = Shape(flat) y = ReduceMax(x, axes)", "axes"),
    ],
)
def test_a_meaning_that_the_opset_lacks_is_kept_and_named(nodes, lacking):
    check_untouched(DowngradeNodes(15), model := graph(nodes))
    assert f"has no {lacking}," in misfit_of(model.graph[-1], 21, 15)
