import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from fixtures.fp4 import FP4, FP4_POINTS, fp4_probes, nearest_fp4
from fixtures.passes import build
from onnx.reference import ReferenceEvaluator

from onnxq.conversion.fitting.scales import parameters_for
from onnxq.conversion.fitting.weight_scales import search_scales
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.precisions import PRECISIONS

every_format = pytest.mark.parametrize("grid", FORMATS.values(), ids=lambda x: x.name)


def points_of(grid):
    if grid.onnx_type == FP4.onnx_type:
        return np.union1d(-FP4_POINTS, FP4_POINTS)
    if not grid.is_float:
        return np.arange(grid.lowest, grid.highest + 1, dtype=np.float32)
    decoded = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{grid.name}"))
    floats = decoded.astype(np.float32)
    return np.unique(floats[np.isfinite(floats)])


def probes(grid):
    """Every point, every tie between two, and the floats on both sides of each tie."""
    points = points_of(grid)
    ties = (points[1:] + points[:-1]) / 2
    return np.concatenate([points, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9)])


@every_format
def test_rounds_to_a_nearest_point_and_stores_it_exactly(grid):
    points, values = points_of(grid), probes(grid)
    assert (grid.lowest, grid.highest) == (points[0], points[-1])
    rounded = grid.round(values)
    assert rounded.dtype == np.float32
    above = np.searchsorted(points, values).clip(1, len(points) - 1)
    nearest = np.minimum(abs(values - points[above - 1]), abs(values - points[above]))
    np.testing.assert_array_equal(abs(rounded - values), nearest)
    np.testing.assert_array_equal(grid.store(rounded).astype(np.float32), rounded)


@every_format
def test_saturates(grid):
    values = np.array([-np.inf, -1e30, grid.highest * 1.2, np.inf], np.float32)
    assert grid.round(values).tolist() == [grid.lowest] * 2 + [grid.highest] * 2


@every_format
@pytest.mark.parametrize("scale", [0.25, 0.0137])
def test_simulates_the_reference_operators(grid, scale):
    zero, scale = 0 if grid.is_symmetric else 3, np.float32(scale)
    text = "(float[N] x) => (y) {q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}"
    model = build(text, 23, s=scale, z=grid.store(zero))
    x = (probes(grid) - zero) * scale
    (expected,) = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": x})
    np.testing.assert_array_equal(grid.fake_quantize(x, scale, zero), expected)


@every_format
@pytest.mark.parametrize("is_half", [False, True])
def test_parameters_cover_the_range_and_hold_zero(grid, is_half):
    rng = np.random.default_rng(0)
    low, high = np.sort(rng.normal(size=(2, 300)) * 10 ** rng.uniform(-9, 4, 300), axis=0)
    scale, zero = parameters_for(low, high, grid, is_half=is_half)
    assert (low / scale + zero >= grid.lowest - 0.501).all()
    assert (high / scale + zero <= grid.highest + 0.501).all()
    assert not grid.fake_quantize(np.zeros(300, np.float32), scale, zero).any()
    if is_half:
        np.testing.assert_array_equal(scale.astype(np.float16), scale)
    else:
        used = np.maximum(high / scale + zero - grid.highest, grid.lowest - low / scale - zero)
        used += grid.has_signed_scale  # Its longer end is left for the search to use.
        assert (used >= -0.501).all()


@every_format
def test_an_empty_range_gets_a_usable_scale(grid):
    assert parameters_for(np.zeros(()), np.zeros(()), grid, is_half=True)[0] == 1


def test_every_precision_has_its_formats():
    named = {name for p in PRECISIONS.values() for name in (p.weights, p.activations)}
    assert named - {None} <= set(FORMATS)
    for precision in (p for p in PRECISIONS.values() if p.weights):
        dtype = FORMATS[precision.weights].onnx_type
        assert precision.is_float8 == dtype.name.startswith("FLOAT8")
        assert precision.has_integer_weights == dtype.is_integer()
        assert precision.alternatives or not precision.activations


@every_format
def test_a_record_reads_its_type_as_onnx_does(grid):
    assert grid.is_float == grid.onnx_type.is_floating_point()
    assert grid.bits == grid.onnx_type.bitwidth


@pytest.mark.parametrize("seed", range(3))
def test_fp4_rounds_to_the_nearest_point_and_ties_to_the_even_code(seed):
    values = fp4_probes(seed)
    np.testing.assert_array_equal(FP4.round(values), nearest_fp4(values))


def test_a_precision_of_fp4_is_neither_integer_nor_float8():
    whole, weight_only = PRECISIONS["nvfp4"], PRECISIONS["mxfp4_weight"]
    for precision in (whole, weight_only):
        assert not (precision.is_integer or precision.has_integer_weights or precision.is_float8)
    assert (whole.alternatives, weight_only.alternatives) == (["nvfp4_weight"], ["int8_weight"])
    assert PRECISIONS["int4_weight"].alternatives == ["int8_weight"]
    assert not (PRECISIONS["fp8_weight"].alternatives or PRECISIONS["fp16"].alternatives)


def test_a_signed_scale_gives_the_peak_the_longer_end():
    grid, rows = FORMATS["int4_signed"], np.random.default_rng(0).normal(size=(500, 32))
    rows = rows.astype(np.float32)
    errors = []
    for own in (grid, FORMATS["int4_symmetric"]):
        scale, zero = search_scales(rows, own, "mse", is_half=False)
        errors.append(np.square(own.fake_quantize(rows, scale[:, None]) - rows).sum(1))
        assert not zero.any()
    # llama.cpp's Q4_0 puts the peak at -8, which is among the scales that are tried.
    step = np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1) / -8
    reference = np.square(np.clip(np.rint(rows / step), -8, 7) * step - rows).sum(1)
    assert (errors[0] <= reference * 1.0001).all() and errors[0].sum() < 0.95 * errors[1].sum()
