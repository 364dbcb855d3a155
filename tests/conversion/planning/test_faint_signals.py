"""Signal that rounding would erase stays float, and the result says where."""

import numpy as np
import pytest
from graphs.heavy.judging import channel_sqnr
from graphs.judging import normal_feeds, parsed

import onnxq
from onnxq.conversion.steps.front_ends import FRONT_END

IMAGES = normal_feeds(16, x=(1, 32, 8, 8))


def forecaster(gains, offsets):
    text = """g (float[1,32,8,8] x) => (float[1,4,8,8] y) {
        h = Conv<pads=[1,1,1,1]>(x, w) r = Relu(h) [head] y = Conv<pads=[1,1,1,1]>(r, v, b)}"""
    head = np.random.default_rng(2).normal(0, 0.02, (4, 32, 3, 3)) * np.reshape(
        gains, (-1, 1, 1, 1)
    )
    return parsed(text, w=(32, 32, 3, 3), v=head.astype("f"), b=np.full(4, offsets, "f"))


def converted(model, feeds, precision):
    result = onnxq.convert(model, precision=precision, data=feeds[:12])
    return result, channel_sqnr(model, result.model, feeds[12:])


@pytest.mark.parametrize(("precision", "least_db"), [("int8", 28), ("fp8", 20), ("fp16", 50)])
def test_a_forecast_around_288_keeps_its_movement(precision, least_db):
    result, decibels = converted(forecaster(1, 288), IMAGES, precision)
    assert decibels > least_db
    if precision != "fp8":  # It rounds no layer's result.
        assert result.plan.layers["head"].reason


def test_a_quiet_output_channel_survives():
    result, decibels = converted(forecaster([1000, 1, 1, 0.01], 0), IMAGES, "int8")
    assert decibels > 28
    assert result.plan.layers["head"].precision == "int8_weight"


def test_a_plain_output_needs_no_care():
    result, decibels = converted(forecaster(1, 0), IMAGES, "fp16")
    assert decibels > 50
    assert result.to_dict()["layer_counts"] == {"fp16": 2}


def listener():
    text = """g (float[1,1,512] x) => (float[1,31,64] y) {
        [stft] parts = Conv<strides=[16]>(x, filters) squares = Mul(parts, parts)
        frames = Transpose<perm=[0,2,1]>(squares) [mel] bands = MatMul(frames, pooling)
        floored = Add(bands, floor) logs = Log(floored) [net] y = MatMul(logs, w)}"""
    angles = np.pi * np.outer(np.arange(16) + 0.5, np.arange(32)) / 16
    filters = np.concatenate([np.cos(angles), np.sin(angles)])[:, None] * np.hanning(32)
    pooling = np.tile(np.eye(16) + np.eye(16, k=1) / 2, (2, 1))
    fixed = {"filters": filters, "pooling": pooling, "floor": np.array(1e-10)}
    return parsed(text, w=(16, 64), **{name: x.astype("f") for name, x in fixed.items()})


@pytest.mark.parametrize(("precision", "least_db"), [("int8", 24), ("fp8", 15), ("fp16", 45)])
def test_a_log_mel_front_end_stays_float32_and_the_network_does_not(precision, least_db):
    rng = np.random.default_rng(0)
    tones = np.sin(rng.uniform(0.2, 2.8, (24, 1, 1, 1)) * np.arange(512))
    feeds = [{"x": x.astype("f")} for x in tones + rng.normal(0, 0.001, tones.shape)]
    result, decibels = converted(listener(), feeds, precision)
    assert decibels > least_db
    kept = {x.name: x.reason for x in result.plan.layers.values() if x.precision == "fp32"}
    assert kept == dict.fromkeys(["stft", "mel"], FRONT_END)


def test_the_logarithm_of_a_softmax_is_no_front_end():
    text = "g (float[8,64] x) => (float[8,64] y) {h = MatMul(x, w) p = Softmax(h) y = Log(p)}"
    result, _ = converted(parsed(text, w=(64, 64)), normal_feeds(16, x=(8, 64)), "int8_weight")
    assert result.to_dict()["layer_counts"] == {"int8_weight": 1}
