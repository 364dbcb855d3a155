import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.qnn.passes.split_clips import SplitClips


def graph(bounds):
    text = f"(float[32] x) => (float[32] y) {{y = Clip(x, {bounds})}}"
    return build(text, low=-0.5, zero=0.0, high=0.7)


@pytest.mark.parametrize(
    ("bounds", "ops"), [("low, high", "Max Min"), ("low", "Max"), (", high", "Min")]
)
def test_each_bound_gets_a_node(bounds, ops):
    check(SplitClips(), graph(bounds), ops)


def test_a_rectifier_stays():
    check_untouched(SplitClips(), graph("zero, high"))
