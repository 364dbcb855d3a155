import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched, run

from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.quantize.quantize_embeddings import QuantizeEmbeddings

LOOK_UP = "Gather Cast Gather Mul"


def stored(model):
    return sorted((v.dtype.name, *v.shape) for v in model.graph.initializers.values())


@pytest.mark.parametrize("indices", ["int64", "int32[5]", "int64[N,5]"])
def test_looks_up_rows_and_then_scales_them(indices):
    model = build(f"({indices} x) => (y) {{y = Gather(w, x)}}", w=(6, 8))
    check(QuantizeEmbeddings(["Gather_0"]), model, LOOK_UP, tolerance=0.5 / 127)
    assert stored(model) == [("FLOAT", 6, 1), ("INT8", 6, 8)]


def test_each_row_is_within_half_a_step_of_its_own():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2500, 8)) * 10 ** rng.uniform(-6, 6, (2500, 1))
    table[7] = 0
    model = build("(int64[N] x) => (y) {y = Gather(w, x)}", w=table)
    check(QuantizeEmbeddings(["Gather_0"]), model, LOOK_UP, tolerance=0.5 / 127)
    (rows,) = run(model, {"x": np.arange(-2500, 0)})
    assert (np.abs(rows - table).max(1) <= 0.501 / 127 * np.abs(table).max(1)).all()


def test_subgraphs_share_one_table():
    choice = branch("t = Gather(w, x)", "e = Gather(w, x)")
    model = build(f"(int64[5] x, bool c) => (y) {{y = {choice}}}", w=(6, 8))
    rewrite = QuantizeEmbeddings(["Gather_0", "Gather_1"])
    check(rewrite, model, f"If {LOOK_UP} {LOOK_UP}", tolerance=0.5 / 127)
    assert stored(model) == [("FLOAT", 6, 1), ("INT8", 6, 8)]


def test_a_tied_layer_keeps_the_float_table():
    model = build("(int64[5] x) => (y) {h = Gather(w, x) y = Gemm<transB=1>(h, w)}", w=(6, 8))
    check(QuantizeEmbeddings(["Gather_0"]), model, f"{LOOK_UP} Gemm", tolerance=0.01)
    assert ("FLOAT", 6, 8) in stored(model)


def test_leaves_tables_that_are_not_named():
    check_untouched(QuantizeEmbeddings([]), build("(int64 x) => (y) {y = Gather(w, x)}", w=(6, 8)))


@pytest.mark.parametrize("has_zero_points", [True, False])
def test_a_table_in_int4_blocks_is_restored_row_by_row(has_zero_points):
    rng, grid = np.random.default_rng(0), FORMATS["int4"]
    points, zeros = (rng.integers(-8, 8, shape) for shape in ((7, 10), (7, 3)))
    scales, blocks = rng.normal(size=(7, 3)).astype(np.float32), np.arange(10) // 4
    zero_points = grid.store(zeros) if has_zero_points else None
    fitted = FittedWeight(grid.store(points), scales, zero_points, axis=1, block_size=4)
    table = (points - has_zero_points * zeros[:, blocks]) * scales[:, blocks]
    model = build("(int64[2,5] x) => (y) {y = Gather(w, x)}", w=table)
    offsets = "Gather Cast Gather Sub " * has_zero_points
    expected = f"Cast {'Cast ' * has_zero_points}Gather Cast Gather Gather {offsets}Mul"
    check(QuantizeEmbeddings(["Gather_0"], {"w": fitted}), model, expected)
    assert ("INT4", 7, 10) in stored(model)
