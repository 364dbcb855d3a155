"""Two-level scales, against the tables of their codes and ONNX's reference operators."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.fp4 import E4M3_POINTS
from fixtures.passes import build, ops
from onnx.reference import ReferenceEvaluator

from onnxq.passes.core.block_scales import outer_scale, storable_scales
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.quantization import FittedWeight, QuantSpec
from onnxq.passes.quantize.quantize_weights import QuantizeWeights

INT8 = FORMATS["int4"].scale_type
CODES = {
    "int4_signed": np.delete(np.arange(-127, 128), 127),
    "nvfp4": E4M3_POINTS[1:],
    "mxfp4": 2.0 ** np.arange(-40, 40),
}


def wanted_scales(shape=(16, 64)):
    return np.random.default_rng(0).uniform(0.001, 0.02, shape).astype(np.float32)


@pytest.mark.parametrize("name", CODES)
def test_a_candidate_becomes_the_nearest_scale_that_can_be_stored(name):
    grid, rng = FORMATS[name], np.random.default_rng(1)
    outer = outer_scale(grid.scale_type, wanted_scales(), 1)
    candidates = (10 ** rng.uniform(-9, 0, (16, 64))).astype(np.float32)
    if grid.has_signed_scale:
        candidates *= rng.choice([-1, 1], candidates.shape)
    stored = CODES[name] * outer[..., None].astype(np.float64)
    nearest = CODES[name][np.abs(candidates[..., None] - stored).argmin(-1)].astype(np.float32)
    found = storable_scales(grid.scale_type, candidates, outer)
    np.testing.assert_array_equal(found, nearest * outer, strict=True)


@pytest.mark.parametrize(
    ("name", "nodes", "outer_bytes"),
    [("int4_signed", "Cast Mul ", 256), ("nvfp4", "DequantizeLinear ", 4), ("mxfp4", "", 0)],
)
def test_the_nodes_compute_the_fitted_weight_and_are_read_back(name, nodes, outer_bytes):
    grid, rng = FORMATS[name], np.random.default_rng(0)
    wanted = wanted_scales() * (rng.choice([-1, 1], (16, 64)) if grid.has_signed_scale else 1)
    outer = outer_scale(grid.scale_type, wanted, 1)
    spec = QuantSpec(grid, storable_scales(grid.scale_type, wanted, outer), None, 0, 16, outer)
    fitted = FittedWeight.of(spec, spec.quantize(rng.normal(0, 0.03, (256, 64))))
    assert fitted.nbytes == 256 * 64 // 2 + 16 * 64 + outer_bytes
    model = build("(float[256,256] x) => (y) {y = MatMul(x, w)}", 24, w=(256, 64))
    QuantizeWeights({"MatMul_0": fitted})(model)
    assert ops(model) == f"{nodes}DequantizeLinear MatMul"
    assert sum(x.const_value.nbytes for x in model.graph.initializers.values()) == fitted.nbytes
    (y,) = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": np.eye(256, dtype="f4")})
    np.testing.assert_array_equal(y, fitted.dequantize())
    np.testing.assert_array_equal(QuantSpec.of(model.graph[-2]).dequantize(fitted.values), y)
    np.testing.assert_array_equal(fitted.transposed().parts["scale"], fitted.parts["scale"].T)


def test_headroom_leaves_codes_for_larger_scales():
    wanted = wanted_scales()
    outer = outer_scale(INT8, wanted, 1, headroom=1.25)
    np.testing.assert_allclose(127 * outer, 1.25 * wanted.max(0, keepdims=True), 1e-6)


@pytest.mark.parametrize("size", [1, 1e-3])
def test_the_scales_of_a_half_layer_are_float16_numbers(size):
    wanted = wanted_scales((64, 64)) * size
    scales = storable_scales(INT8, wanted, outer_scale(INT8, wanted, 1, is_half=True))
    np.testing.assert_array_equal(scales.astype(np.float16), scales)
    assert (np.abs(scales - wanted) <= wanted.max(0) / 220 + 2**-25).all()


def test_scales_stay_floats_where_codes_would_be_larger_or_too_coarse():
    assert outer_scale(INT8, wanted_scales((1, 4096)), 1) is None
    assert outer_scale(INT8, wanted_scales((4, 4096)), 1, is_half=True) is None
    assert outer_scale(INT8, wanted_scales((4, 4096)), 1) is not None
    uneven = wanted_scales()
    uneven[0] = 0
    assert outer_scale(INT8, uneven, 1) is not None
    uneven[0] = 10
    assert outer_scale(INT8, uneven, 1) is None
