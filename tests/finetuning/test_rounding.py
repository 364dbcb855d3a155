"""Rounding in PyTorch, against ONNX Runtime's and against torch's own LSQ."""

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.fp4 import FP4, activation_probes, fp4_probes, nearest_fp4, nvfp4_of
from fixtures.passes import build, run

from onnxq.passes.core.block_scales import outer_scale, storable_scales
from onnxq.passes.core.formats import FORMATS, format_of
from onnxq.passes.core.quantization import FittedWeight, QuantSpec

pytestmark = pytest.mark.hub
torch = pytest.importorskip("torch")
rounding = pytest.importorskip("onnxq.finetuning.network.fake_quant")

CPU = torch.device("cpu")


def activation(name, scale, zero_point=0, is_half=False):
    start = rounding.Scale(scale, CPU, is_half=is_half)
    return rounding.FakeQuantActivation(FORMATS[name], start, zero_point)


@pytest.mark.parametrize("name", ["uint8", "int8", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_activations_round_as_the_runtime_does(name):
    grid, rng = FORMATS[name], np.random.default_rng(0)
    zero_point = 0 if grid.is_symmetric else 37
    spread = rng.normal(size=4000) * np.exp(rng.uniform(-12, 10, 4000))
    x = np.concatenate([spread, np.arange(-40, 40) / 8]).astype(np.float32)
    model = build(
        "(float[N] x) => (y) {q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}",
        s=0.25,
        z=grid.store(np.array(zero_point)),
    )
    rounded = activation(name, 0.25, zero_point)(torch.tensor(x), learns=False)
    np.testing.assert_array_equal(rounded, run(model, {"x": x})[0])


def test_a_dynamic_range_is_each_samples_own():
    x = np.random.default_rng(0).normal([[[0]], [[9]], [[-1]]], 1, (3, 5, 7)).astype(np.float32)
    x[2] *= 0
    model = build(
        "(float[5,7] x) => (y) {q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)}"
    )
    rounded = rounding.fake_quantize_dynamic(torch.tensor(x), FORMATS["uint8"], 3)
    np.testing.assert_allclose(rounded, [run(model, {"x": row})[0] for row in x], 1e-6)


def test_the_gradients_are_those_of_lsq():
    rng, ours = np.random.default_rng(0), activation("uint8", 0.02, 100)
    values, weights = rng.normal(0, 2, (2, 500)).astype(np.float32)
    # Within half a step of either end, implementations differ on what counts as clipped.
    values[np.isin(np.rint(values / 0.02), (-100, 155))] = 0
    x, twin = (torch.tensor(values, requires_grad=True) for _ in range(2))
    scale = torch.tensor([0.02], requires_grad=True)
    ours(x, learns=True).backward(torch.tensor(weights))
    lsq = torch._fake_quantize_learnable_per_tensor_affine(
        twin, scale, torch.tensor([100.0]), 0, 255
    )
    lsq.backward(torch.tensor(weights))
    np.testing.assert_allclose(x.grad, twin.grad, 1e-5)
    np.testing.assert_allclose(ours.scale.growth.grad, 0.02 * scale.grad[0], 1e-3)


def test_an_observer_arrives_at_the_range_that_it_sees():
    observed = activation("uint8", 1.0, 0)
    for _ in range(400):
        observed.follow(-1.0, 4.1)
    assert float(observed.scale.value()) == pytest.approx(5.1 / 255, rel=0.02)
    assert float(observed.offset) == pytest.approx(50, abs=1)


@pytest.mark.parametrize(("axis", "block"), [(0, None), (1, None), (0, 4), (1, 4), (1, 16)])
def test_a_weight_is_what_the_runtime_restores_from_its_stored_form(axis, block):
    rng, grid, shape = np.random.default_rng(0), FORMATS["int4"], (6, 10, 3)
    scales = [shape[axis]]
    if block:
        scales = [*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]]
    points, zero = (grid.store(rng.integers(-8, 8, size)) for size in (shape, scales))
    start = FittedWeight(points, rng.uniform(1, 2, scales).astype(np.float32), zero, axis, block)
    weight = rounding.FakeQuantWeight(start, grid, rounding.Scale(start.scale, CPU, is_half=True))
    for learned in (weight.points, weight.scale.growth):
        learned.data += torch.tensor(rng.normal(size=learned.shape))
    weight.keep_on_grid()
    stored = weight.fitted()
    np.testing.assert_array_equal(stored.scale, stored.scale.astype(np.float16))
    model = build(
        f"() => (y) {{y = DequantizeLinear <axis={axis}, block_size={block or 0}> (q, s, z)}}",
        q=stored.values,
        s=stored.scale,
        z=stored.zero_point,
    )
    np.testing.assert_array_equal(weight.value(learns_scale=False).detach(), run(model, {})[0])


@pytest.mark.parametrize("seed", range(3))
def test_an_fp4_activation_rounds_to_floats_and_passes_the_gradient_inside_its_range(seed):
    steps = fp4_probes(seed)
    x = torch.tensor(steps / 4, requires_grad=True)
    fake_quant = rounding.FakeQuantActivation(FP4, rounding.Scale(0.25, CPU, is_half=False), 0)
    rounded = fake_quant(x, learns=False)
    rounded.sum().backward()
    np.testing.assert_array_equal(rounded.detach(), nearest_fp4(steps) / 4)
    np.testing.assert_array_equal(x.grad, np.abs(steps) < 6)


@pytest.mark.parametrize("seed", range(3))
def test_an_fp4_weight_trains_on_the_values_that_it_stores(seed):
    steps = fp4_probes(seed)[:1000].reshape(10, 100)
    scale = np.random.default_rng(seed).uniform(1, 2, (10, 4)).astype(np.float32)
    start = FittedWeight(FP4.store(0 * steps), scale, None, axis=1, block_size=32)
    weight = rounding.FakeQuantWeight(start, FP4, rounding.Scale(scale, CPU, is_half=False))
    weight.points.data += torch.tensor(steps)
    weight.keep_on_grid()
    expected = nearest_fp4(steps) * scale[:, np.arange(100) // 32]
    np.testing.assert_array_equal(weight.value(learns_scale=False).detach(), expected)
    np.testing.assert_array_equal(weight.fitted().dequantize(), expected)


@pytest.mark.parametrize("name", ["int4", "int4_signed", "nvfp4"])
def test_a_two_level_scale_learns_and_stays_one_that_can_be_stored(name):
    grid, rng = FORMATS[name], np.random.default_rng(0)
    wanted = rng.uniform(0.1, 2, (64, 16)).astype(np.float32)
    wanted *= rng.choice([-1, 1], wanted.shape) if grid.has_signed_scale else 1
    outer = outer_scale(grid.scale_type, wanted, 0)
    spec = QuantSpec(grid, storable_scales(grid.scale_type, wanted, outer), None, 1, 16, outer)
    start = FittedWeight.of(spec, spec.quantize(rng.normal(size=(64, 256))))
    weight = rounding.FakeQuantWeight(start, grid, rounding.Scale(start.scale, CPU, is_half=False))
    np.testing.assert_array_equal(weight.fitted().scale, start.scale)
    weight.scale.growth.data += torch.tensor(rng.normal(0, 0.3, wanted.shape))
    learned, stored = weight.value(learns_scale=True), weight.fitted()
    learned.square().sum().backward()
    assert weight.scale.growth.grad.count_nonzero() > wanted.size / 2
    assert (stored.scale != start.scale).any()
    np.testing.assert_array_equal(stored.parts["scale"].astype("f4") * outer, stored.scale)
    np.testing.assert_array_equal(learned.detach(), stored.dequantize())


def test_blocks_of_an_activation_are_quantized_as_nvfp4_defines():
    x = torch.tensor(values := activation_probes(0), requires_grad=True)
    quantized = rounding.fake_quantize_blocks(x, QuantSpec.dynamic_blocks(FP4, 0.25))
    quantized.sum().backward()
    np.testing.assert_array_equal(quantized.detach(), nvfp4_of(values, 0.25))
    assert (x.grad == 1).all()


def test_a_float_format_rounds_as_a_cast_does():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([halves, -ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9)])
    rounded = rounding.nearest(torch.tensor(x), format_of(ir.DataType.FLOAT16))
    np.testing.assert_array_equal(rounded, x.astype(np.float16))
