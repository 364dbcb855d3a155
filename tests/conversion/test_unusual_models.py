"""Valid models that are not a float32 function from tensors to tensors."""

import numpy as np
import onnx
import pytest
from graphs.heavy.judging import channel_sqnr
from graphs.judging import interface, normal_feeds, parsed, session, worst_sqnr

import onnxq

FEEDS = normal_feeds(16, x=(1, 64))
RNG = np.random.default_rng(0)
W, V = RNG.normal(0, 0.12, (2, 64, 64))


def network(dtype):
    kind = {"float64": "double"}.get(dtype, dtype)
    text = f"""g ({kind}[N,64] x) => ({kind}[N,64] y) {{
        h = MatMul(x, w) r = Tanh(h) y = MatMul(r, v)}}"""
    return parsed(text, w=W.astype(dtype), v=V.astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "precision", "most_bytes", "least_db"),
    [
        ("float64", "fp16", 2.3, 50),
        ("float64", "int8", 1.6, 24),
        ("float16", "int8", 1.6, 24),
        ("float16", "fp8", 1.6, 20),
    ],
)
def test_another_float_type_converts_and_keeps_its_ends(dtype, precision, most_bytes, least_db):
    model, feeds = network(dtype), [{"x": feed["x"].astype(dtype)} for feed in FEEDS]
    converted = onnxq.convert(model, precision=precision, data=feeds[:12]).model
    assert interface(converted) == interface(model)
    assert converted.ByteSize() < most_bytes * (W.size + V.size)
    assert worst_sqnr(model, converted, feeds[12:]) > least_db
    assert len(onnxq.compare(model, converted, data=feeds[12:]).layers) == 2


def test_fp16_in_fp16_has_nothing_to_convert():
    result = onnxq.convert(model := network("float16"), precision="fp16")
    assert "nothing to convert" in result.warnings[0]
    assert not result.wide_weights
    assert worst_sqnr(model, result.model, [{"x": FEEDS[0]["x"].astype(np.float16)}]) == np.inf


def test_what_comes_before_the_layers_keeps_its_float64_digits():
    text = """g (double[N,64] x) => (double[N,64] y) {h = Sub(x, epoch) y = MatMul(h, w)}"""
    model = parsed(text, epoch=np.array(1.7e9), w=W)
    feeds = [{"x": feed["x"].astype(float) + 1.7e9} for feed in FEEDS]
    converted = onnxq.convert(model, precision="int8", data=feeds[:12]).model
    assert worst_sqnr(model, converted, feeds[12:]) > 24


@pytest.mark.parametrize(("offset", "last_op"), [(1.0, "Cast"), (1.7e9, "Add")])
def test_a_last_bias_goes_with_its_layer_unless_it_needs_float64(offset, last_op):
    text = "g (double[N,64] x) => (double[N,64] y) {h = MatMul(x, w) y = Add(h, b)}"
    model = parsed(text, w=W, b=np.full(64, offset))
    feeds = [{"x": feed["x"].astype(float)} for feed in FEEDS]
    converted = onnxq.convert(model, precision="int8_weight").model
    assert converted.graph.node[-1].op_type == last_op
    assert channel_sqnr(model, converted, feeds) > 30


def test_every_command_takes_a_classifier_that_ends_in_a_zipmap(tmp_path):
    text = """g (float[N,64] x) => (int64[N] label, seq(map(int64, float)) shares) {
        h = MatMul(x, w) p = Softmax(h) label = ArgMax<axis=1, keepdims=0>(p)
        shares = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(p)}"""
    model = parsed(text, 13, w=(64, 3))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, source := tmp_path / "m.onnx")
    onnxq.convert(source, precision="int8", data=FEEDS).save(saved := tmp_path / "small.onnx")
    converted = onnx.load(saved)
    assert converted.graph.output == model.graph.output
    [want], [got] = (session(x).run(["shares"], FEEDS[0])[0] for x in (model, converted))
    assert got == pytest.approx(want, abs=0.1) and got != want
    assert 15 < onnxq.compare(source, saved, data=FEEDS).outputs["shares"].rank < np.inf
    assert onnxq.eval(source, saved, data=FEEDS).to_dict()["models"][1]["agreement"] > 85
    assert "map" in onnxq.inspect(saved).to_dict()["outputs"][1]["type"]


@pytest.mark.parametrize("draw", ["RandomNormalLike(h)", "RandomUniform<shape=[64]>()"])
def test_bf16_takes_a_model_that_draws_noise(draw):
    text = f"""g (float[N,64] x) => (float[N,64] y) {{
        h = MatMul(x, w) n = {draw} z = Add(h, n) y = MatMul(z, v)}}"""
    result = onnxq.convert(parsed(text, w=(64, 64), v=(64, 64)), precision="bf16", data=FEEDS)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.to_dict()["layer_counts"] == {"bf16": 2}
    assert result.evidence.sqnr_db > 35
    assert result.oldest_onnxruntime is None
