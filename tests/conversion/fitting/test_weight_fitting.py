import numpy as np
import pytest
from fixtures.passes import build, run

from onnxq.conversion.calibration.moments import MomentStore
from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.watch_list import watch_layer_inputs
from onnxq.conversion.config import ConvertConfig, StepsConfig
from onnxq.conversion.fitting.weights import Fitted, fit_weights
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.condition.shift_biases import ShiftBiases
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import ActivationPlan, LayerPlan, Plan
from onnxq.passes.quantize.quantize_weights import QuantizeWeights

# The input's shape, the nodes, the weight's shape and the axis that a product sums over.
LAYERS = {
    "matmul": ((4, 50, 40), "h = MatMul(x, w) y = Add(h, b)", (40, 8), 0),
    "gemm": ((200, 40), "y = Gemm<transB=1>(x, w, b)", (8, 40), 1),
    "conv": ((4, 20, 9, 9), "y = Conv<pads=[1,1,1,1]>(x, w)", (8, 20, 3, 3), 1),
    "grouped": ((4, 40, 9, 9), "y = Conv<group=2, strides=[2,1]>(x, w, b)", (8, 20, 2, 2), 1),
}


def case(shape, nodes, weight, _=None, outputs="y", b=(8,)):
    """Return a model and an input whose values are correlated and off centre."""
    model = build(
        f"(float[{','.join(map(str, shape))}] x) => ({outputs}) {{{nodes}}}", w=weight, b=b
    )
    rng = np.random.default_rng(1)
    x = rng.normal(1, 0.3, shape) + rng.normal(size=(shape[0], *[1] * (len(shape) - 1)))
    return model, x.astype(np.float32)


def fit(model, x, *steps, precision="int4_weight", activations=None, **options):
    switches = {step: step in steps for step in StepsConfig.options()}
    chosen = Scheme.of(ConvertConfig.of(precision=precision, data=x, **switches, **options))
    formats = {"weight_format": chosen.weight_format, "block_size": chosen.block_size}
    formats["quantizes_inputs"] = chosen.is_integer
    plan = Plan(precision, "fp32", activations=activations or {})
    plan.layers = {
        name: LayerPlan(name, name, "", precision, **formats) for name in layers_of(model)
    }
    statistics = Statistics()
    watch_layer_inputs(statistics, model, plan, {}, 1, gptq="gptq" in steps)
    for moments in statistics.moments.values():
        moments.add(x)
        moments.flush()
    return fit_weights(model, plan, chosen, MomentStore(statistics.moments), {}, Fitted())


def errors(model, x, fitted):
    """Return the error of the first output, with a row for each channel."""
    rounded = model.clone()
    ShiftBiases(fitted.bias_shifts)(rounded)
    QuantizeWeights(fitted.weights)(rounded)
    error = run(rounded, {"x": x})[0] - run(model, {"x": x})[0]
    return np.moveaxis(error, 1 if error.ndim == 4 else -1, 0).reshape(8, -1)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("steps", [(), ("gptq",)])
def test_bias_correction_cancels_the_mean_error_of_each_channel(name, steps):
    model, x = case(*LAYERS[name])
    plain = errors(model, x, fit(model, x, *steps))
    corrected = errors(model, x, fit(model, x, "bias_correction", *steps))
    assert abs(corrected.mean(1)).max() < 1e-4 < abs(plain.mean(1)).max() / 50


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("precision", ["int4_weight", "int8_weight", "fp8_weight"])
def test_gptq_lowers_the_error_of_the_running_model(name, precision):
    model, x = case(*LAYERS[name])
    nearest, tuned = (fit(model, x, *steps, precision=precision) for steps in ((), ("gptq",)))
    assert tuned.rounded_by_gptq == list(tuned.weights) and not nearest.rounded_by_gptq
    assert (
        np.square(errors(model, x, tuned)).sum() < 0.7 * np.square(errors(model, x, nearest)).sum()
    )


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("block_size", [8, 16, 64])
def test_each_int4_block_has_a_scale_of_its_own(name, block_size):
    shape, nodes, weight_shape, axis = LAYERS[name]
    block_of = np.arange(weight_shape[axis]) // block_size
    weight = np.random.default_rng(0).uniform(-1, 1, weight_shape)
    sizes = (10.0**-block_of).reshape(-1, *[1] * (weight.ndim - 1 - axis))
    model, x = case(shape, nodes, weight * sizes)
    fitted = fit(model, x, block_size=block_size)
    (stored,) = fitted.weights.values()
    assert (stored.axis, stored.scale.shape[axis]) == (axis, block_of[-1] + 1)

    scale, zero = (n.astype(float).take(block_of, axis) for n in (stored.scale, stored.zero_point))
    restored = (stored.values.astype(float) - zero) * scale
    assert abs(restored / sizes - weight).max() < 0.25
    assert np.std(restored / sizes - weight) < 2 / 15 / np.sqrt(12)
    expected = run(case(shape, nodes, restored)[0], {"x": x})[0]
    QuantizeWeights(fitted.weights)(model)
    np.testing.assert_allclose(run(model, {"x": x})[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "nodes", "weight", "scales"),
    [
        ((1, 8, 5, 5), "y = Conv<group=8>(x, w)", (8, 1, 3, 3), (8,)),
        ((1, 4, 5, 5), "y = ConvTranspose(x, w)", (4, 8, 2, 2), (8,)),
        ((1, 16, 5, 5), "y = ConvTranspose(x, w)", (16, 8, 2, 2), (2, 8, 2, 2)),
        ((3, 5, 16), "y = MatMul(x, w)", (3, 16, 8), (3, 2, 8)),
        ((8, 16), "y = MatMul(x, w)", (16,), ()),
    ],
)
def test_unusual_weights_get_scales_that_the_runtime_takes(shape, nodes, weight, scales):
    model, x = case(shape, nodes, weight)
    fitted = fit(model, x, "gptq", block_size=8)
    assert [stored.scale.shape for stored in fitted.weights.values()] == [scales]
    assert errors(model, x, fitted).std() < 0.2 * run(model, {"x": x})[0].std()


def test_layers_share_a_rounded_weight_only_if_they_read_it_alike():
    nodes = "y = Gemm(x, w) z = Gemm(x, w, b) t = Gemm<transB=1>(x, w)"
    model, x = case((50, 8), nodes, (8, 8), outputs="y, z, t")
    fitted = fit(model, x, "gptq", "bias_correction")
    assert fitted.weights["Gemm_0"] is fitted.weights["Gemm_1"] is not fitted.weights["Gemm_2"]
    assert len(fitted.bias_shifts) == 3


def test_inputs_that_are_not_finite_fall_back_to_nearest_rounding():
    model, x = case(*LAYERS["gemm"])
    fitted = fit(model, x * np.nan, "gptq", "bias_correction")
    assert not fitted.rounded_by_gptq and not fitted.bias_shifts
    np.testing.assert_array_equal(errors(model, x, fitted), errors(model, x, fit(model, x)))


def test_a_dead_channel_gets_a_scale_at_which_its_bias_fits_int32():
    weight = np.random.default_rng(0).normal(size=(8, 8)) * ([1e-20, 0] + [1] * 6)
    model, x = case((4, 8), "y = Gemm(x, w, b)", weight, b=np.full(8, 5.0))
    rounding = {"x": ActivationPlan("uint8", scale=0.01)}
    scale = fit(model, x, precision="int8", activations=rounding).weights["Gemm_0"].scale
    assert (5 / (0.01 * scale) < 2**31).all()
    widest = abs(np.vstack([weight, weight[::2] + weight[1::2]])).max(0)
    np.testing.assert_allclose(scale[2:], widest[2:] / 127, rtol=0.07)
