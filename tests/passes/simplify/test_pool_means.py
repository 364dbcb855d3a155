import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.pool_means import PoolMeans


@pytest.mark.parametrize(("keep", "expected"), [(1, ""), (0, " Flatten")])
@pytest.mark.parametrize(
    ("shape", "axes"), [("N,2,4,5", [2, 3]), ("1,1,4,5", [-1, -2]), ("2,3,2,4,5", [2, -1, 3])]
)
def test_pools_a_spatial_mean(shape, axes, keep, expected):
    model = build(f"(float[{shape}] x) => (y) {{y = ReduceMean<keepdims={keep}>(x, a)}}", a=axes)
    check(PoolMeans(), model, "GlobalAveragePool" + expected)
    assert not model.graph.initializers


def test_reads_axes_from_the_attribute_in_a_subgraph():
    choice = branch("h = ReduceMean<axes=[2,3]>(x) t = Sub(x, h)")
    model = build(f"(float[2,3,4,5] x, bool c) => (y) {{y = {choice}}}", opset=13)
    check(PoolMeans(), model, "If GlobalAveragePool Sub Neg")


@pytest.mark.parametrize(
    ("source", "mean"),
    [
        ("float[2,3,4,5]", "ReduceMean(x)"),
        ("float[2,3,4,5]", "ReduceMean(x, last)"),
        ("float[2,3,4,5]", "ReduceMean(x, fed)"),
        ("float[2,3,4,5]", "ReduceMax(x, both)"),
        ("float[2,3,4,5,6]", "ReduceMean(x, both)"),
        ("float[2,3,4]", "ReduceMean(x, last)"),
        ("float[]", "ReduceMean(x, both)"),
        ("int32[2,3,4,5]", "ReduceMean(x, both)"),
    ],
)
def test_leaves_other_reductions(source, mean):
    text = f"({source} x, int64[2] fed) => (y) {{y = {mean}}}"
    check_untouched(PoolMeans(), build(text, last=[-1], both=[2, 3]))
