"""What holds for each target. ONNXQ_RANDOM_GRAPHS=1000 makes the run long."""

import os
from dataclasses import replace

import onnx
import onnx_ir as ir
import pytest
from graphs.judging import MIN_SQNR_DB, parsed, worst_sqnr
from graphs.random_graphs import random_case
from targets.networks import TARGETS, plain_network, residual_network, transformer

import onnxq
from onnxq.conversion.advice import cautions
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.verification.rules import check_rules
from onnxq.passes.core.errors import VerificationError
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.names import target_named

GRAPHS = int(os.environ.get("ONNXQ_RANDOM_GRAPHS", "8"))
QUANTIZED = ("int8", "fp8", "int4_weight", "int8_weight", "int8", "fp8_weight", "fp16")


def check_accepted(model, feeds, target, precision, **flags):
    result = onnxq.convert(model, precision=precision, target=target, data=feeds[:-8], **flags)
    shape = flags.get("shape")
    before, after = (onnxq.inspect(x, target=target, shape=shape) for x in (model, result.model))
    assert before.is_refused or not after.is_refused, after.problems
    assert after.macs == before.macs
    planned = {x.alias: x.precision for x in result.plan.layers.values()}
    assert {layer.alias: layer.precision for layer in after.layers} == planned
    return result, after


# A conversion for the CPU is timed too, which takes longer.
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("seed", "target"),
    [
        (seed, name)
        for name in TARGETS
        # One that refuses most graphs has a sweep of its own.
        if not target_named(name).preparation.refusal
        for seed in range(GRAPHS // 4 if name == "cpu" else GRAPHS)
    ],
)
def test_a_random_graph_is_converted_to_what_the_target_takes(seed, target):
    model, feeds = random_case(seed)
    taken = [
        name for name in QUANTIZED if name not in target_named(target).support.lacking_precisions
    ]
    precision = taken[(seed + len(target)) % len(taken)]
    result, _ = check_accepted(model, feeds, target, precision)
    assert worst_sqnr(model, result.model, feeds[-8:]) >= MIN_SQNR_DB[precision]
    assert onnxq.inspect(result.model).runtimes[0].status == "runs"


def _pairs():
    for name in TARGETS:
        lacking = {"fp32", "bf16", *target_named(name).support.lacking_precisions}
        for precision in (x for x in PRECISIONS if x not in lacking):
            if (name, precision) != ("tensorrt", "w8a16") and "fp4" not in precision:
                marks = () if precision == "fp8" else pytest.mark.sweep
                yield pytest.param(name, precision, marks=marks)


@pytest.mark.parametrize(("target", "precision"), list(_pairs()))
@pytest.mark.parametrize("network", [residual_network, transformer, plain_network])
def test_every_file_is_right_in_a_default_session(network, target, precision):
    model, feeds = network()
    shape = {name: x.shape for name, x in feeds[0].items()}
    flags = {"precision": precision, "target": target, "shape": shape, "gptq": False}
    converted = onnxq.convert(model, data=feeds[:-8], **flags).model
    as_written, default = (worst_sqnr(model, converted, feeds[-8:], x) for x in (False, True))
    # MatMulNBits rounds its input to 8 bits, which leaves about 35 dB.
    assert default > max(min(as_written - 3, 30), MIN_SQNR_DB[precision])
    fits = {fit.target: fit.status for fit in onnxq.inspect(converted).runtimes}
    assert fits["cpu"] == "runs" and fits[target].startswith("runs")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("network", [residual_network, transformer])
def test_int8_has_no_problem_at_all_on_its_own_target(network, target):
    model, feeds = network()
    shape = {name: x.shape for name, x in feeds[0].items()}
    static = {"shape": shape} if target_named(target).preparation.needs_static_shapes else {}
    result, inspection = check_accepted(model, feeds, target, "int8", **static)
    # A browser's int8 is for WASM, and WebGPU leaves it to that.
    problems = [x for x in inspection.problems if not x.message.startswith("WebGPU has no")]
    assert (result.plan.target, problems) == (target, [])
    assert (result.evidence.latency_ms is None) == (target != "cpu")


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("tensorRT ", {"fp8_params": "F143,F143,-3,-3"}, "e4m3fnuz, but TensorRT.*only e4m3fn\\."),
        ("tensorrt", {"fp8_params": "e4m3fn,e5m2"}, "e5m2, but TensorRT"),
        ("openvino", {"fp8_params": "F152,e4m3fn"}, "e5m2fnuz, but OpenVINO.*e4m3fn and e5m2"),
        ("tensorrt", {"precision": "int8", "activations": "dynamic"}, "dynamic.*TensorRT"),
        ("openvino", {"precision": "int8", "activations": "dynamic"}, "dynamic.*OpenVINO"),
        ("tensorrt", {"precision": "int4_weight", "block_size": 32}, "is 32.*64 or 128"),
        ("openvino", {"precision": "int4_weight", "block_size": 33}, "is 33.*odd"),
        ("tensorrtt", {}, "Did you mean 'tensorrt'"),
    ],
)
def test_what_a_target_cannot_take_is_refused_before_the_model_is_read(target, flags, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert("absent.onnx", target=target, **{"precision": "fp8", **flags})


def test_speed_is_blamed_only_on_the_runtime_that_measured_it():
    result = onnxq.convert(residual_network()[0], precision="fp16")

    def warnings(target, provider):
        scheme = Scheme.of(ConvertConfig.of(precision="fp16", target=target))
        slow = replace(result.evidence, latency_ms=30, original_latency_ms=10, provider=provider)
        return " ".join(cautions(result.plan, slow, scheme))

    assert "3.0 times as long on this CPU" in warnings("cpu", "CPU")
    assert "on the CUDA provider" in warnings("cpu", "CUDA")
    assert "CPU" not in warnings("cpu", "CUDA")
    assert not warnings("tensorrt", "CPU")


def test_the_tables_name_real_things():
    for name, target in zip(TARGETS, map(target_named, TARGETS), strict=True):
        assert target.name == name
        assert target.placement.fp16_fallbacks <= set(PRECISIONS)
        assert {*target.kernels.slow_precisions, *target.placement.skip_precisions} <= set(
            PRECISIONS
        )
        assert all(map(onnx.defs.has, target.support.refused_ops | target.kernels.integer_layers))


def test_verification_fails_a_refusal_only_if_the_conversion_brought_it_about():
    text = "g (float[3,6] x) => (float y) { h = MatMul(x, w) y = Det(h) }"
    model = parsed(text, w=(6, 3))
    assert onnxq.convert(model, precision="int8_weight", target="openvino").plan.layers
    odd_blocks = onnxq.convert(model, precision="int4_weight", block_size=3, max_opset=21).model
    original, converted = map(ir.from_proto, (model, odd_blocks))
    with pytest.raises(VerificationError, match=r"at w/dequantized.*blocks of an odd size\. Undo"):
        check_rules(original, "the model", converted, target_named("openvino"))
