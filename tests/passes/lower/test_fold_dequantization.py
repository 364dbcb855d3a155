import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.lower.fold_dequantization import FoldDequantization


def graph(settings, scales, dtype=np.int8, zero=0):
    rng = np.random.default_rng(0)
    text = f"""(float[N,6,4,4] x) => (y) {{
        w = DequantizeLinear<{settings}>(points, scales, zeros) y = Conv(x, w)
    }}"""
    return build(
        text,
        23,
        points=rng.integers(0, 8, (2, 6, 3, 3)).astype(dtype),
        scales=rng.uniform(0.1, 1, scales),
        zeros=np.full(scales, zero).astype(dtype),
    )


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
@pytest.mark.parametrize(
    ("settings", "scales", "zero", "expected"),
    [
        ("axis=0", (), 0, "Cast Mul"),
        ("axis=0", (2,), 0, "Cast Mul"),
        ("axis=1", (6,), 3, "Cast Cast Sub Mul"),
        ("axis=1, block_size=4", (2, 2, 3, 3), 0, "Cast Gather Mul"),
        ("axis=1, block_size=8", (2, 1, 3, 3), 0, "Cast Mul"),
    ],
)
def test_a_weight_is_restored_by_nodes_that_fold(settings, scales, zero, expected, dtype):
    check(FoldDequantization(), graph(settings, scales, dtype, zero), f"{expected} Conv")


def test_leaves_a_weight_that_is_kept():
    check_untouched(FoldDequantization(lambda node: True), graph("axis=0", (2,)))


def test_leaves_an_activation():
    model = build("(uint8[4] x) => (y) {y = DequantizeLinear(x, step)}", step=0.5)
    check_untouched(FoldDequantization(), model)
