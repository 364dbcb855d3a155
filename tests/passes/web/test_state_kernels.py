import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.web.passes.state_kernels import StateKernels


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_the_shape_comes_from_the_weight(op):
    model = build(f"(float[N,2,5,5] x) => (y) {{y = {op}(x, w)}}", w=(2, 2, 1, 3))
    check(StateKernels(), model, op)
    assert list(model.graph[0].attributes.get_ints("kernel_shape")) == [1, 3]


def test_leaves_a_weight_of_unknown_shape():
    model = build("(float[N,2,5] x, float[2,2,K] w) => (y) {y = Conv(x, w)}")
    check_untouched(StateKernels(), model)
