"""Files for OpenVINO, loaded and run there."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.digits import DIGITS, pixels, sqnr_db
from fixtures.openvino import compiled, layer_types
from graphs.judging import MIN_SQNR_DB, normal_feeds, parsed, session
from targets.networks import (
    plain_network,
    residual_network,
    roundings,
    stored,
    transformer,
    wide_layers,
)

import onnxq


def digits():
    return onnx.load(DIGITS), [{"input": image[None]} for image in pixels()[:32]]


def check_on_openvino(original, feeds, precision, **flags):
    """It must be as close to float32 there as on ONNX Runtime, on samples that were held out."""
    compiled(original)  # Skips early.
    result = onnxq.convert(
        original, precision=precision, target="openvino", data=feeds[:-8], **flags
    )
    runnable, held_out = compiled(result.model), feeds[-8:]
    expected, on_ort = (
        np.array([runner.run(None, feed)[0] for feed in held_out])
        for runner in map(session, (original, result.model))
    )
    on_openvino = np.array([runnable(feed)[0].copy() for feed in held_out])
    least_db = max(sqnr_db(expected, on_ort) - 3, MIN_SQNR_DB[precision])
    assert sqnr_db(expected, on_openvino) > least_db
    return result, layer_types(runnable)


@pytest.mark.parametrize(("network", "floats"), [(digits, 0), (transformer, 2)])
def test_int8_layers_get_integer_kernels(network, floats):
    result, types = check_on_openvino(*network(), "int8")
    assert types.count("u8") == len(result.plan.layers) - floats
    assert len(result.plan.embeddings) == (network is transformer)


@pytest.mark.parametrize("network", [digits, transformer])
@pytest.mark.parametrize("precision", ["fp8", "int4_weight"])
def test_other_precisions_load_and_agree(network, precision):
    result, _ = check_on_openvino(*network(), precision, gptq=False)
    assert any(layer.precision == precision for layer in result.plan.layers.values())


@pytest.mark.parametrize(
    ("precision", "flags"),
    [("fp8", {"fp8_params": "e5m2,e4m3fn"}), ("fp8_weight", {}), ("int8_weight", {}), ("int8", {})],
)
def test_scales_stay_float32_among_fp16_nodes(precision, flags):
    result, _ = check_on_openvino(*residual_network(), precision, fallback="fp16", **flags)
    assert result.plan.half_nodes
    assert {scale.dtype.name for scale, _ in roundings(result.model)} == {"float32"}


def one_layer(node, inputs, weight):
    unknown = ",".join("?" * len(inputs))
    return parsed(f"g (float{list(inputs)} x) => (float[{unknown}] y) {{ y = {node} }}", w=weight)


@pytest.mark.parametrize(
    ("node", "inputs", "shape"),
    [
        ("Conv(x, w)", (1, 3, 6, 6), (8, 3, 3, 3)),
        ("Conv <group = 2> (x, w)", (1, 10, 4, 4), (8, 5, 1, 2)),
        ("ConvTranspose(x, w)", (1, 8, 4, 4), (8, 4, 2, 2)),
        ("ConvTranspose <group = 2> (x, w)", (1, 10, 4, 4), (10, 4, 2, 2)),
    ],
)
def test_no_pair_of_channels_overflows_without_vnni(node, inputs, shape):
    weight = np.random.default_rng(2).uniform(-1, 1, shape).astype(np.float32)
    # Inputs near the top of their range make the largest products.
    feeds = [{"x": feed["x"] + 20} for feed in normal_feeds(x=inputs)]
    result, _ = check_on_openvino(one_layer(node, inputs, weight), feeds, "int8")
    [points] = (x.astype(int) for x in stored(result.model).values() if x.shape == shape)
    if "Transpose" in node:
        points = points.reshape(2 if "group" in node else 1, -1, *shape[1:])
    assert 64 < np.abs(points[:, 0:-1:2] + points[:, 1::2]).max() <= 128


@pytest.mark.parametrize(("width", "block"), [(16, 16), (66, 22), (33, None), (6, None)])
def test_int4_blocks_are_whole_and_even(width, block):
    model = parsed(
        "g (float[4,8] x) => (float[4,7] y) { h = MatMul(x, v) y = MatMul(h, w) }",
        v=(8, width),
        w=(width, 7),
    )
    result, _ = check_on_openvino(model, normal_feeds(x=(4, 8)), "int4_weight")
    assert result.plan.layers["MatMul_1"].block_size == block


def test_a_weight_that_would_not_compile_stays_wide():
    text = "g (float[2,3,4,8] x) => (float[2,3,4,8] y) { h = MatMul(x, v) y = MatMul(h, w) }"
    model = parsed(text, v=(1, 8, 8), w=(1, 1, 8, 8))
    result, _ = check_on_openvino(model, normal_feeds(x=(2, 3, 4, 8)), "int8_weight")
    assert list(wide_layers(result)) == ["MatMul_1"]


@pytest.mark.parametrize(
    ("weight", "flags", "message"),
    [
        ((8, 8), {"precision": "fp8", "fp8_params": "F143,F143"}, "no type float8e4m3fnuz"),
        ((8, 8), {"precision": "int4_weight"}, "block size that divides"),
        ((1, 1, 8, 8), {"precision": "int8_weight"}, "[1,1,K,N]"),
    ],
)
def test_what_inspect_calls_refused_does_not_load(weight, flags, message):
    model = onnxq.convert(one_layer("MatMul(x, w)", (2, 3, 4, 8), weight), **flags).model
    assert message in onnxq.inspect(model, target="openvino").problems[0].message
    with pytest.raises(RuntimeError):
        compiled(model)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_compiles_beside_an_integer_one(op, gates):
    text = f"""g (float[T,2,32] x) => (float[T,1,2,32] y) {{
        h = {op}<hidden_size=32>(x, w, r) y = MatMul(h, v)}}"""
    model = parsed(text, w=(1, gates * 32, 32), r=(1, gates * 32, 32), v=(32, 32))
    result, _ = check_on_openvino(model, normal_feeds(24, x=(4, 2, 32)), "int8")
    assert result.size_bytes < 0.4 * model.ByteSize()


def test_onnx_runtimes_guards_cost_no_kernel():
    model, feeds = plain_network()
    flags = {"precision": "fp8", "target": "openvino", "data": feeds, "gptq": False}
    guarded = onnxq.convert(model, **flags).model
    assert "Sum" in {node.op_type for node in guarded.graph.node}
    plain = ir.from_proto(guarded)
    for guard in [node for node in plain.graph if node.op_type == "Sum"]:
        guard.outputs[0].replace_all_uses_with(guard.inputs[0])
        plain.graph.remove(guard, safe=True)
    first, second = map(compiled, (guarded, ir.to_proto(plain)))
    assert first.session.facts["kernels"] == second.session.facts["kernels"]
    np.testing.assert_array_equal(first(feeds[0])[0], second(feeds[0])[0])


def test_what_inspect_calls_wrong_is_misread():
    model = one_layer("MatMul(x, w)", (4, 18), (18, 8))
    odd = onnxq.convert(model, precision="int4_weight", block_size=9, max_opset=21).model
    assert onnxq.inspect(odd, target="openvino").answers_wrongly
    [feed] = normal_feeds(1, x=(4, 18))
    assert sqnr_db(session(odd).run(None, feed)[0], compiled(odd)(feed)[0]) < 10


def test_a_max_pool_runs_on_integers_and_answers_alike():
    text = """g (float[1,4,8,8] x) => (float[1,4,4,4] y) {
        c = Conv(x, v)  r = Relu(c)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        y = Conv(p, w)
    }"""
    model, feeds = parsed(text, v=(4, 4, 1, 1), w=(4, 4, 1, 1)), normal_feeds(x=(1, 4, 8, 8))
    result, _ = check_on_openvino(model, feeds, "int8")
    kernels = compiled(result.model).session.facts["kernels"]
    assert [own for kind, own, _ in kernels if kind == "Pooling"] == ["u8"]
    plain = ir.from_proto(result.model)
    [pool] = (node for node in plain.graph if node.op_type == "MaxPool")
    pool.replace_input_with(0, pool.inputs[0].producer().inputs[0].producer().inputs[0])
    outputs = (session(x, False).run(None, feeds[0]) for x in (result.model, ir.to_proto(plain)))
    np.testing.assert_array_equal(*outputs)
    assert not onnxq.compare(model, result.model, data=feeds[:2]).unmatched_converted


def test_a_classifiers_last_layers_compute_one_token():
    text = """g (float[1,6,32] x) => (float[1,32] y) <int64 first = {0}> {
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  y = Gather<axis=1>(c, first)
    }"""
    model, feeds = parsed(text, u=(32, 32), v=(32, 32)), normal_feeds(x=(1, 6, 32))
    result, types = check_on_openvino(model, feeds, "int8")
    assert types == ["u8", "u8"]
    assert 6 * onnxq.inspect(result.model).macs == onnxq.inspect(model).macs
    compared = onnxq.compare(model, result.model, data=feeds[:2])
    assert len(compared.layers) == 2 and not compared.unmatched_converted
    assert all(layer.isolated.rank > 25 for layer in compared.layers)
