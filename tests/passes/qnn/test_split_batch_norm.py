import pytest
from fixtures.passes import build, check

from onnxq.targets.qnn.passes.split_batch_norm import SplitBatchNorm


@pytest.mark.parametrize("shape", ["N,3", "N,3,2,5"])
def test_a_batch_norm_becomes_a_mul_and_an_add(shape):
    node = "y = BatchNormalization <epsilon = 0.1> (x, gamma, beta, mean, variance)"
    stored = {"gamma": (3,), "beta": (3,), "mean": (3,), "variance": [0.5, 1.0, 3.0]}
    model = build(f"(float[{shape}] x) => (float[{shape}] y) {{{node}}}", **stored)
    check(SplitBatchNorm(), model, "Mul Add")
