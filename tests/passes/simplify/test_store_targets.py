import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.simplify.store_targets import StoreTargets


def reshaped(shape="N,4,6", rest=(-1,), order="n, rest"):
    text = f"""(float[{shape}] x) => (y) {{ s = Shape(x)  n = Gather(s, first)
        to = Concat<axis=0>({order})  r = Reshape(x, to)  y = Sin(r) }}"""
    return build(text, first=[0], rest=list(rest))


@pytest.mark.parametrize(
    ("rest", "target"), [([-1], [-1, 24]), ([-1, 2], [-1, 12, 2]), ([3, 8], [-1, 3, 8])]
)
def test_stores_the_target(rest, target):
    model = reshaped(rest=rest)
    check(StoreTargets(), model, "Reshape Sin")
    assert model.graph[0].inputs[1].const_value.numpy().tolist() == target


@pytest.mark.parametrize("case", [{"shape": "N,L,6"}, {"order": "rest, n"}], ids=str)
def test_leaves_a_target_that_depends_on_the_input(case):
    check_untouched(StoreTargets(), reshaped(**case))
