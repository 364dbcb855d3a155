import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import build, run

import onnxq
from onnxq.conversion.calibration.ranges import ChannelProfile
from onnxq.conversion.steps.channel_noise import Reader, Rounded, choose_factors
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.metadata import factors_of

CHANNELS = 32
WEIGHT = np.random.default_rng(0).normal(size=(CHANNELS, 64))
OUTLIER = np.where(np.arange(CHANNELS) == 5, 50.0, 1.0)


def normal(runs=32, seed=1):
    return np.random.default_rng(seed).normal(size=(runs, 40, CHANNELS))


def profile_of(runs):
    profile = ChannelProfile(-1)
    for values in runs:
        profile.add(values.astype(np.float32))
    return profile


def reader_of(weight, profile):
    model = build(f"(float[N,{CHANNELS}] x) => (y) {{y = MatMul(x, w)}}", w=weight)
    return Reader(Layer(model.graph[0]), profile, 1.0)


def choose(runs, weight=WEIGHT, is_dynamic=False):
    profile = profile_of(runs)
    return choose_factors([Rounded(profile, is_dynamic)], [reader_of(weight, profile)])


def round_columns(weight):
    step = abs(weight).max(0) / 127
    return np.rint(weight / step) * step


def measured_gain_db(factors, seen, unseen, weight, is_dynamic=False):
    """Really round both operands, with and without the factors."""

    def noise(f):
        ranged, axes = (unseen, (1, 2)) if is_dynamic else (seen, None)
        low, high = (end(ranged / f, axes, keepdims=True) for end in (np.min, np.max))
        step = (high - low) / 255
        x = np.rint(np.clip(unseen / f, low, high) / step) * step
        return np.square(x @ round_columns(weight * f[:, None]) - unseen @ weight).sum()

    return 10 * np.log10(noise(np.ones(CHANNELS)) / noise(factors))


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("weight", [WEIGHT, WEIGHT / OUTLIER[:, None]], ids=["plain", "undoing"])
def test_an_outlier_channel_is_found_and_the_promised_gain_is_real(weight, is_dynamic):
    runs = normal() * OUTLIER
    choice = choose(runs, weight, is_dynamic)
    assert factors_of(choice.exponents)[5] > 4 * np.delete(factors_of(choice.exponents), 5).max()
    measured = measured_gain_db(factors_of(choice.exponents), runs, runs, weight, is_dynamic)
    assert measured > 5 and choice.gain_db == pytest.approx(measured, abs=1.5)


def test_the_weights_noise_is_what_rounding_them_adds():
    runs, factors = normal() * np.linspace(1, 3, CHANNELS), np.geomspace(4, 0.5, CHANNELS)
    scaled = WEIGHT * factors[:, None]
    error = (runs / factors) @ (round_columns(scaled) - scaled)
    share = np.square(error).sum() / np.square(runs @ WEIGHT).sum()
    assert reader_of(WEIGHT, profile_of(runs)).weight_noise(factors) == pytest.approx(share, 0.2)


def test_even_channels_promise_nothing():
    assert 0 <= choose(normal()).gain_db < 0.25


@pytest.mark.parametrize("seed", range(4))
def test_channels_that_fire_rarely_are_not_stretched_for_looking_quiet(seed):
    rng = np.random.default_rng(seed)
    fires = rng.random((216, 1, CHANNELS)) < 0.05
    runs = abs(normal(216, seed)) * np.where(fires, 1, 0.02)
    seen, unseen = runs[:16], runs[16:]
    by_peaks = seen.max((0, 1)) / seen.max()
    assert measured_gain_db(by_peaks, seen, unseen, WEIGHT) < -25
    # The choice ignores clipping on later inputs, so even its mild factors can cost a little.
    assert measured_gain_db(factors_of(choose(seen).exponents), seen, unseen, WEIGHT) > -5


@pytest.mark.parametrize(
    ("runs", "weight"),
    [(normal(1) * OUTLIER, WEIGHT), (normal() * OUTLIER, WEIGHT * 0), (normal(), WEIGHT * np.nan)],
    ids=["one run", "zero weight", "nan weight"],
)
def test_nothing_changes_without_evidence(runs, weight):
    with np.errstate(all="ignore"):
        choice = choose(runs, weight)
    assert (factors_of(choice.exponents) == 1).all() and choice.gain_db == 0


@pytest.mark.parametrize(("step", "middle"), [("equalization", "Relu(a)"), ("smoothing", "Abs(a)")])
def test_a_model_with_uneven_channels_converts_better(step, middle):
    sizes = np.geomspace(0.002, 0.5, CHANNELS)
    text = f"(float[N,64] x) => (y) {{a = MatMul(x, u) h = {middle} y = MatMul(h, w)}}"
    model = build(text, u=WEIGHT.T * sizes, w=WEIGHT / sizes[:, None])
    *data, fresh = [{"x": x} for x in normal(34).reshape(17, -1, 64).astype(np.float32)]

    def error(is_on):
        result = onnxq.convert(
            ir.to_proto(model), precision="int8", data=data, **{step: is_on}, **off
        )
        assert (step in result.plan.steps) == is_on
        return np.std(run(ir.from_proto(result.model), fresh)[0] - run(model, fresh)[0])

    off = {other: False for other in ("equalization", "smoothing") if other != step}
    assert error(True) < error(False) / 4
