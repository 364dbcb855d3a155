import math

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.targets.web.passes.pack_products import PackProducts

OUTPUTS = 12


def graph(
    nodes, axis=0, width=48, block=16, ends=("[N,{}]", "y"), dtype=ml_dtypes.int4, outputs=OUTPUTS
):
    """`axis` is that of the stored weight's inputs. `nodes` may start with RESTORED."""
    rng, order = np.random.default_rng(0), -1 if axis else 1
    shape, blocks = (width, outputs)[::order], (math.ceil(width / block), outputs)[::order]
    points, zeros = (rng.integers(-8, 8, sizes).astype(dtype) for sizes in (shape, blocks))
    restored = f"w = DequantizeLinear<axis={axis}, block_size={block}>(points, scales, zeros)"
    text = f"(float{ends[0].format(width)} x, bool c) => ({ends[1]}) {{{nodes}}}"
    stored = {"points": points, "scales": rng.uniform(0.1, 1, blocks), "zeros": zeros}
    return build(text.replace("RESTORED", restored), b=(OUTPUTS,), **stored)


def bytes_of(model):
    return [x.shape for x in model.graph.initializers.values() if x.dtype == ir.DataType.UINT8]


@pytest.mark.parametrize(("width", "blocks"), [(48, 3), (64, 4), (21, 2), (3, 1)])
def test_whole_and_partial_blocks(width, blocks):
    model = graph("RESTORED y = MatMul(x, w)", width=width)
    check(PackProducts(), model, "MatMulNBits")
    assert bytes_of(model) == [[OUTPUTS, blocks, 8], [OUTPUTS * math.ceil(blocks / 2)]]


def test_a_weight_without_zero_points():
    text = "w = DequantizeLinear<axis=0, block_size=16>(points, scales) y = MatMul(x, w)"
    check(PackProducts(), graph(text, width=21), "MatMulNBits")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gemm_gets_its_bias_afterwards(axis):
    model = graph(f"RESTORED y = Gemm<transB={axis}>(x, w, b)", axis)
    check(PackProducts(), model, "MatMulNBits Add")


def test_a_half_product_gets_half_scales():
    model = graph("RESTORED v = Cast<to=10>(w) h = Cast<to=10>(x) y = MatMul(h, v)")
    check(PackProducts(), model, "Cast MatMulNBits", tolerance=3e-3)


def test_branches_share_one_copy():
    both = branch("RESTORED t = MatMul(x, w)", "RESTORED n = Neg(x) e = MatMul(n, w)")
    model = graph(f"y = {both}")
    check(PackProducts(), model, "If MatMulNBits Neg MatMulNBits")
    assert len(bytes_of(model)) == 2


@pytest.mark.parametrize("width", [64, 37])
def test_a_tied_table_is_read_from_the_same_bytes(width):
    text = """
        p = Transpose(points) s = Transpose(scales) z = Transpose(zeros)
        w = DequantizeLinear<axis=0, block_size=16>(p, s, z) y = MatMul(x, w)
        table = Cast<to=3>(points) offsets = Cast<to=3>(zeros)
    """
    model = graph(text, 1, width, ends=("[N,{}]", "y, table, offsets"))
    check(PackProducts(), model, "MatMulNBits" + " Cast Gather Reshape Slice" * 2)
    assert all(x.dtype != ir.DataType.INT4 for x in model.graph.initializers.values())


@pytest.mark.parametrize(
    ("product", "settings"),
    [
        ("Gemm<alpha=2.0>(x, w)", {}),
        ("Gemm<transA=1>(x, w)", {"ends": ("[{},N]", "y")}),
        ("MatMul(x, w)", {"ends": ("[{}]", "y")}),
        ("MatMul(x, w)", {"block": 24}),
        ("MatMul(x, w)", {"outputs": 5}),
        ("MatMul(x, w)", {"dtype": np.int8}),
        ("MatMul(x, w)", {"axis": 1, "ends": ("[N,12]", "y")}),
    ],
)
def test_leaves_what_the_operator_does_not_take(product, settings):
    check_untouched(PackProducts(), graph(f"RESTORED y = {product}", **settings))
