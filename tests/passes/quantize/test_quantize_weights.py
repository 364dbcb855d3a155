import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.quantization import FittedWeight
from onnxq.passes.quantize.quantize_weights import QuantizeWeights

RNG = np.random.default_rng(0)
POINTS = RNG.integers(-7, 8, (6, 6))
SCALES = RNG.uniform(0.1, 1, (6, 6)).astype(np.float32)
ZEROS = RNG.integers(-3, 3, (6, 6))


def fitted(name="int8", scale=SCALES[0], zero=0, axis=1, block_size=None):
    store = FORMATS[name].store
    return FittedWeight(store(POINTS), scale, store(zero + 0 * scale), axis, block_size)


@pytest.mark.parametrize(
    ("weight", "floats"),
    [
        (fitted(), POINTS * SCALES[0]),
        (fitted(axis=0), POINTS * SCALES[0][:, None]),
        (fitted("e4m3fn", np.array(0.5, np.float32), axis=None), POINTS * 0.5),
        (
            fitted("int4", SCALES[:2], ZEROS[:2], axis=0, block_size=4),
            (POINTS - ZEROS[[0, 0, 0, 0, 1, 1]]) * SCALES[[0, 0, 0, 0, 1, 1]],
        ),
    ],
    ids=["columns", "rows", "tensor", "blocks"],
)
def test_a_weight_on_the_grid_is_restored_exactly(weight, floats):
    model = build("(float[N,6] x) => (y) {y = MatMul(x, w)}", w=floats)
    check(QuantizeWeights({"MatMul_0": weight}), model, "DequantizeLinear MatMul", settles=False)
    assert list(model.graph.initializers) == ["w/quantized", "w/scale", "w/zero_point"]
    assert model.graph.initializers["w/quantized"].dtype.numpy() == weight.values.dtype


def test_subgraphs_share_a_float8_weight_and_restore_it_themselves():
    choice = branch("t = MatMul(x, w)", "e = Gemm(x, w)")
    model = build(f"(float[2,6] x, bool c) => (y) {{y = {choice}}}", w=POINTS * SCALES[0])
    rewrite = QuantizeWeights(dict.fromkeys(["MatMul_0", "Gemm_0"], fitted("e4m3fn")))
    check(rewrite, model, "If DequantizeLinear MatMul DequantizeLinear Gemm", settles=False)
    assert [len(graph.initializers) for graph in model.graphs()] == [3, 0, 0]


def test_a_layer_that_is_not_named_keeps_the_float_weight():
    text = "(float[2,6] x) => (y) {h = MatMul(x, w) y = MatMul(h, w)}"
    model, rewrite = build(text, w=POINTS * SCALES[0]), QuantizeWeights({"MatMul_1": fitted()})
    check_untouched(QuantizeWeights({}), model)
    check(rewrite, model, "MatMul DequantizeLinear MatMul", settles=False)
    assert model.graph[0].inputs[1].name == "w"
