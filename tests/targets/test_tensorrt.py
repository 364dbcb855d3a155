"""TensorRT's rules, checked on the file itself. TensorRT is never run."""

from dataclasses import replace

import numpy as np
import pytest
from graphs.judging import check_conversion, normal_feeds, parsed
from targets.networks import makers, residual_network, roundings, stored, transformer, wide_layers

import onnxq
from onnxq.targets import tensorrt
from onnxq.targets.backend import Emulation
from onnxq.targets.rules import Rules
from onnxq.targets.target import Kernels, Preparation

DQ = "DequantizeLinear"
# As release 0.2 had it.
OLDER_TARGET = replace(
    tensorrt.TARGET,
    backend=Emulation(provider="Tensorrt"),
    rules=Rules(),
    preparation=Preparation(),
    placement=replace(
        tensorrt.TARGET.placement,
        fp16_fallbacks=tensorrt.TARGET.placement.fp16_fallbacks - {"int8"},
        quantizes_attention=False,
    ),
    kernels=Kernels(integer_layers=tensorrt.TARGET.kernels.integer_layers),
)


def converted(network, precision, **flags):
    return check_conversion(*network, precision, target="tensorrt", **flags)


@pytest.mark.parametrize("network", [residual_network, transformer])
@pytest.mark.parametrize(
    ("precision", "fallback", "grid", "floats"),
    [
        ("int8", None, "int8", "float16"),
        ("int8", "fp32", "int8", "float32"),
        ("fp8", None, "float8_e4m3fn", "float16"),
    ],
)
def test_every_grid_is_symmetric_and_stored(network, precision, fallback, grid, floats):
    model = converted(network(), precision, fallback=fallback).model
    for scale, zero in roundings(model):
        assert (scale.dtype.name, zero.dtype.name) == (floats, grid)
        assert (scale > 0).all() and not zero.astype(np.float32).any()
    arrays = stored(model)
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear":
            assert arrays[node.input[1]].shape == ()
        elif node.op_type == DQ and arrays[node.input[1]].ndim:
            assert [attribute.name for attribute in node.attribute] == ["axis"]
        elif node.op_type == "Gather":
            assert arrays[node.input[0]].dtype.name == floats


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_residual_add_has_only_its_skip_input_rounded(precision):
    result = converted(residual_network(), precision)
    assert makers(result.model, "plain") == ["Conv", DQ]
    assert makers(result.model, "projected") == [DQ, "Conv"]
    assert makers(result.model, "first") == [DQ, DQ, None]
    assert not any(x.is_kernel_output for x in result.plan.activations.values())


@pytest.mark.parametrize("skipped", ["third", "projected"])
def test_a_wide_residual_reads_nothing_rounded(skipped):
    result = converted(residual_network(), "int8", skip=skipped)
    assert makers(result.model, "projected") == ["Conv", "Conv"]
    assert result.plan.steps["skip_rounding"] == ["plain"]


def test_an_add_that_broadcasts_is_no_residual():
    text = """g (float[1,4,5] x) => (float[1,4,5] y) {
        c = Conv(x, w)  m = GlobalAveragePool(x)  [add] y = Add(c, m) }"""
    result = converted((parsed(text, w=(4, 4, 1)), normal_feeds(x=(1, 4, 5))), "int8")
    assert makers(result.model, "add") == ["Conv", "GlobalAveragePool"]


@pytest.mark.parametrize(
    ("precision", "weight", "reason"),
    [
        ("fp8", (17, 17, 4, 8), ""),
        ("fp8", (17, 17, 3, 11), "over 32 kernel taps"),
        ("fp8", (16, 17, 1, 1), "under 17 channels"),
        ("fp8", (17, 16, 1, 1), "under 17 channels"),
        ("int8", (16, 3, 7, 7), ""),
        ("fp8", (16, 16), ""),
        ("fp8", (15, 16), "under 16 channels"),
        ("int8", (16, 15), "under 16 channels"),
        ("fp8_weight", (15, 15), ""),
        ("int4_weight", (64, 4), ""),
        ("int4_weight", (64, 3), "odd last axis"),
        ("int4_weight", (96, 4), "does not divide into blocks"),
        ("int4_weight", (4, 64, 1, 1), "does not divide into blocks"),
    ],
)
def test_a_layer_that_gains_nothing_stays_wide_with_the_reason(precision, weight, reason):
    op, shape = ("MatMul", (2, weight[0])) if len(weight) == 2 else ("Conv", (1, *weight[1:]))
    unknown = ",".join("?" * len(shape))
    model = parsed(
        f"g (float{list(shape)} x) => (float[{unknown}] y) {{ y = {op}(x, w) }}", w=weight
    )
    data = normal_feeds(4, x=shape)
    [layer] = onnxq.convert(
        model, precision=precision, target="tensorrt", data=data
    ).plan.layers.values()
    assert reason in layer.reason
    assert (layer.precision == precision) == (not reason)


def test_int4_is_symmetric_in_blocks_that_tensorrt_has():
    result = converted(transformer(), "int4_weight", block_size=128)
    assert {x.block_size for x in result.plan.layers.values() if x.weight_format} == {64}
    assert set(wide_layers(result)) == {"scores", "mix", "down"}
    assert not any(zero.astype(np.float32).any() for _, zero in roundings(result.model))


def casts(model):
    """Return the tensor that each Cast converts."""
    return [node.input[0].partition("/")[0] for node in model.graph.node if node.op_type == "Cast"]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize(
    ("network", "ends"), [(residual_network, ["x", "y"]), (transformer, ["y"])]
)
def test_only_the_ends_are_cast_and_nothing_is_amiss(network, ends, precision):
    result = converted(network(), precision)
    assert casts(result.model) == ends
    assert not onnxq.inspect(result.model, target="tensorrt").problems
    assert all(np.float16(x.scale) == x.scale for x in result.plan.activations.values())
    # TensorRT drops the Sums that guard float8 against ONNX Runtime.
    guards = {"Sum", "LeakyRelu"} & {node.op_type for node in result.model.graph.node}
    assert guards == ({"Sum"} if precision == "fp8" else set())


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_both_products_of_an_attention_are_quantized(precision):
    model, feeds = transformer()
    result = converted((model, feeds), precision)
    assert makers(result.model, "scores") == makers(result.model, "mix") == [DQ, DQ]


@pytest.mark.parametrize("depth", [np.finfo(np.float32).min, -1e9, -np.inf])
def test_a_mask_puts_no_cast_into_an_attention(depth):
    text = """g (float[1,16,16] x, bool[1,1,16] seen) => (float[1,16,16] y) {
        q = MatMul(x, w)  s = MatMul(q, x)  m = Where(seen, zero, depth)  a = Add(s, m)
        p = Softmax(a)  y = MatMul(p, x) }"""
    numbers = {"zero": np.zeros((), np.float32), "depth": np.array(depth, np.float32)}
    seen = {"seen": np.arange(16).reshape(1, 1, 16) < 11}
    feeds = [feed | seen for feed in normal_feeds(x=(1, 16, 16))]
    model = converted((parsed(text, w=(16, 16), **numbers), feeds), "int8").model
    assert casts(model) == ["x", "y"]


@pytest.mark.parametrize(
    ("gain", "flags", "floats"),
    [
        (1, {}, "float16"),
        (1e5, {}, "float32"),
        (1, {"fallback": "fp32", "keep_fp16": 1}, "float16"),
        (1, {"max_opset": 17}, "float32"),
        (1, {"max_opset": 17, "fallback": "fp16"}, "float32"),
    ],
)
def test_a_bias_has_the_type_of_its_product(gain, flags, floats):
    text = """g (float[1,4,16] x) => (float[1,4,16] y) {
        h = MatMul(x, w)  [add] a = Add(h, b)  y = Mul(a, back) }"""
    bias, back = np.full(16, gain, np.float32), np.array(1 / gain, np.float32)
    network = parsed(text, w=(16, 16), b=bias, back=back), normal_feeds(x=(1, 4, 16))
    model = converted(network, "int8", **flags).model
    [add] = (node for node in model.graph.node if node.name == "add")
    assert makers(model, "add") == ["MatMul", None]
    assert stored(model)[add.input[1]].dtype.name == floats


def test_layers_of_two_types_that_read_one_tensor_each_have_a_dequantizer():
    text = """g (float[4,16] x) => (float[4,16] y, float[4,16] z) {
        [tame] y = MatMul(x, w)  [loud] z = MatMul(x, huge) }"""
    huge = np.random.default_rng(0).normal(0, 1e5, (16, 16)).astype(np.float32)
    result = converted((parsed(text, w=(16, 16), huge=huge), normal_feeds(x=(4, 16))), "int8")
    assert list(result.plan.float32) == ["loud"]
    assert makers(result.model, "tame") == makers(result.model, "loud") == [DQ, DQ]


@pytest.mark.parametrize("fallback", ["fp16", "fp32"])
def test_weights_fill_their_grid_and_are_scored_without_saturation(fallback):
    text = "g (float[1,16,4] x) => (float[1,16,4] y) { h = Conv(x, w) y = Conv(h, w) }"
    model = parsed(text, w=np.ones((16, 16, 1), np.float32))
    data = [{"x": np.abs(feed["x"])} for feed in normal_feeds(40, x=(1, 16, 4))]
    result = onnxq.convert(model, precision="int8", target="tensorrt", data=data, fallback=fallback)
    assert all(x.min() > 120 for x in stored(result.model).values() if x.ndim == 3)
    assert result.evidence.sqnr_db > 30


def test_a_spectrum_stays_float32():
    text = "g (float[1,64,1] x) => (float[1,7,9,2] y) { s = STFT(x, step, , size) y = Tanh(s) }"
    model = parsed(text, step=np.array(8), size=np.array(16))
    plan = onnxq.convert(model, precision="fp16", target="tensorrt").plan
    assert list(plan.float32.values()) == ["TensorRT has STFT in float32 only"]


def test_a_refusal_that_the_original_has_too_is_a_warning():
    text = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) {
        [pool] y = MaxPool <kernel_shape = [2,2], dilations = [2,2]> (x) }"""
    [warning] = onnxq.convert(parsed(text), precision="fp16", target="tensorrt").warnings
    assert "(pool): TensorRT has no MaxPool with dilations" in warning


def odd_convolutions():
    text = """g (float[1,64,4] x) => (float[1,32,4] y) {
        [grouped] a = Conv <group = 2> (x, w)  [plain] b = Conv(a, v)
        [transposed] y = ConvTranspose(b, u) }"""
    return parsed(text, w=(32, 32, 1), v=(32, 32, 1), u=(32, 32, 1)), normal_feeds(x=(1, 64, 4))


def test_fp8_leaves_grouped_and_transposed_convolutions_wide():
    assert not wide_layers(converted(odd_convolutions(), "int8"))
    assert wide_layers(converted(odd_convolutions(), "fp8")) == {
        kind: f"TensorRT has no fp8 {kind} Conv" for kind in ("grouped", "transposed")
    }


@pytest.mark.parametrize("flags", [{}, pytest.param({"min_sqnr": 38}, marks=pytest.mark.sweep)])
def test_a_plan_gives_the_same_file_again(flags):
    model, feeds = transformer()
    first = onnxq.convert(model, precision="int8", target="tensorrt", data=feeds * 3, **flags)
    assert bool(wide_layers(first)) == bool(flags)
    assert onnxq.convert(model, plan=first.plan, data=feeds * 3).model == first.model


@pytest.mark.parametrize(
    ("network", "precision", "wide"),
    [
        (transformer, "int8", {"scores", "mix"}),
        (odd_convolutions, "fp8", {"grouped", "transposed"}),
    ],
)
def test_a_plan_from_before_these_rules_still_opens(network, precision, wide, monkeypatch):
    model, feeds = network()
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt, "TARGET", OLDER_TARGET)
        plan = onnxq.convert(model, precision=precision, target="tensorrt", data=feeds).plan
    plan.version = 1
    result = onnxq.convert(model, plan=plan, data=feeds)
    assert (set(wide_layers(result)), result.plan.fallback) == (wide, plan.fallback)
    assert not onnxq.inspect(result.model, target="tensorrt").is_refused
