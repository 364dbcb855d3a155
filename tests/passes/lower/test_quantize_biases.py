import ml_dtypes
import numpy as np
import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.core.graph import array_of
from onnxq.passes.lower.quantize_biases import QuantizeBiases

RESTORE = "DequantizeLinear DequantizeLinear"
BIAS = np.array([0.5, -1.234, 0.0])


def graph(layer, spatial=(), b=BIAS, ws=(0.01, 0.02, 0.04), xs="s", dtype=np.int8):
    shape = ",".join(map(str, (2, 4, *spatial)))
    text = f"""(uint8[{shape}] q, float fed, float[3] more, bool c) => (y) {{
        x = DequantizeLinear(q, {xs}) w = DequantizeLinear<axis=0>(stored, ws) y = {layer}}}"""
    stored = np.random.default_rng(0).integers(-99, 99, (3, 4, *spatial)).astype(dtype)
    return build(text, s=0.05, stored=stored, ws=np.array(ws), b=b, plain=(3, 4))


@pytest.mark.parametrize("scale", [0.02, (0.01, 0.02, 0.04)])
@pytest.mark.parametrize(
    ("layer", "spatial"), [("Gemm<transB=1>(x, w, b)", ()), ("Conv(x, w, b)", (2, 2))]
)
def test_stores_the_bias_in_steps_of_the_products(layer, spatial, scale):
    model = graph(layer, spatial, ws=scale)
    check(QuantizeBiases(), model, f"{RESTORE} DequantizeLinear {layer[:4]}", tolerance=1e-3)
    steps, step = map(array_of, model.graph[2].inputs)
    assert steps.dtype == np.int32
    np.testing.assert_allclose(step, 0.05 * np.array(scale), 1e-6)
    np.testing.assert_array_equal(steps, np.rint(BIAS / step))


def test_another_reader_keeps_the_float_bias_in_any_graph():
    model = graph(branch("t = Gemm<transB=1>(x, w, b)", "e = Gemm<transB=1>(x, plain, b)"))
    check(QuantizeBiases(), model, f"{RESTORE} If DequantizeLinear Gemm Gemm", tolerance=1e-3)
    assert "b" in model.graph.initializers


@pytest.mark.parametrize(
    "case",
    [
        {"layer": "Gemm<transB=1>(x, w)"},
        {"layer": "Gemm<transB=1>(x, w, more)"},
        {"layer": "Gemm<transB=1>(x, plain, b)"},
        {"xs": "fed"},
        {"dtype": ml_dtypes.float8_e4m3fn},
        {"b": (2, 3)},
        {"b": [0.0, 1e7, 0.0]},
        {"b": [0.0, np.nan, 0.0]},
    ],
    ids=str,
)
def test_leaves_a_bias_that_no_integer_kernel_could_take(case):
    check_untouched(QuantizeBiases(), graph(**{"layer": "Gemm<transB=1>(x, w, b)"} | case))
