"""Weights that are no layer's own, tied weights, and the account of those that stay wide."""

import json

import numpy as np
import onnx
import pytest
from graphs.heavy.judging import channel_sqnr, constants
from graphs.judging import normal_feeds, parsed, worst_sqnr
from graphs.third_party_feeds import feeds_for

import onnxq

FEEDS = normal_feeds(12, x=(4, 2, 64))
IDS = [{"x": row} for row in np.random.default_rng(0).integers(0, 256, (12, 8))]
ENDS = "g (float[4,2,64] x) => (float[4,2,64] y)"


def recurrent():
    text = """g (float[4,2,64] x) => (float[4,1,2,32] y) {
        [rnn] y = LSTM<hidden_size=32>(x, w, r)}"""
    return parsed(text, w=(1, 128, 64), r=(1, 128, 32))


def tied():
    text = """g (int64[8] x) => (float[8,256] y) {
        rows = Gather(table, x) h = Tanh(rows) t = Transpose(table) y = MatMul(h, t)}"""
    return parsed(text, table=(256, 64))


def large_types(model):
    large = (x for x in constants(model.graph) if np.prod(x.dims) >= 1024)
    return [onnx.TensorProto.DataType.Name(x.data_type) for x in large]


@pytest.mark.parametrize(
    ("precision", "stored", "least_db"),
    [("int8", "INT8", 28), ("int4_weight", "INT8", 28), ("fp8", "FLOAT8E4M3FN", 18)],
)
def test_an_lstm_stores_its_weights_narrow(precision, stored, least_db):
    result = onnxq.convert(recurrent(), precision=precision, data=FEEDS[:8])
    assert large_types(result.model) == [stored] * 2
    assert set(result.to_dict()["other_weights"]) == {"w", "r"}
    assert not result.wide_weights
    assert not any("nothing to convert" in warning for warning in result.warnings)
    assert worst_sqnr(recurrent(), result.model, FEEDS[8:]) > least_db


def test_a_plan_replays_other_weights_and_takes_edits(tmp_path):
    path = tmp_path / "plan.json"
    first = onnxq.convert(recurrent(), precision="int8", data=FEEDS, save_plan=path)
    assert onnxq.convert(recurrent(), plan=path, data=FEEDS).model == first.model

    def replayed(precision):
        plan = json.loads(path.read_text())
        plan["other_weights"][1]["precision"] = precision
        path.write_text(json.dumps(plan))
        return onnxq.convert(recurrent(), plan=path, data=FEEDS)

    edited = replayed("fp16")
    assert sorted(large_types(edited.model)) == ["FLOAT16", "INT8"]
    assert [(x.names, x.reason) for x in edited.wide_weights] == [(["r"], "set in the plan")]
    with pytest.raises(onnxq.OnnxqError, match=r"weight 'r' .* one of int8_weight, fp16, fp32"):
        replayed("int4_weight")


@pytest.mark.parametrize(("is_faint", "expected"), [(False, "int8_weight"), (True, "fp16")])
def test_a_table_is_as_narrow_as_its_trial_allows(is_faint, expected):
    rng = np.random.default_rng(0)
    table = rng.uniform(1, 2, (32, 64)) * (10.0 ** rng.uniform(-3, 0, (32, 64))) ** is_faint
    text = "g (float[32,64] x) => (float[32,64] y) {y = Div(x, table)}"
    model = parsed(text, table=table.astype(np.float32))
    result = onnxq.convert(model, precision="int8", data=normal_feeds(8, x=(32, 64)))
    assert result.to_dict()["other_weights"] == {"table": expected}
    assert ["as int8_weight it left" in x.reason for x in result.wide_weights] == [True] * is_faint
    assert result.evidence.sqnr_db > 35


def test_values_that_a_relu_holds_still_do_not_keep_a_table_wide():
    text = "g (float[32,64] x) => (float[32,64] y) {h = Relu(x) y = Add(h, table)}"
    feeds = [{"x": feed["x"] - 0.5} for feed in normal_feeds(8, x=(32, 64))]
    result = onnxq.convert(parsed(text, table=(32, 64)), precision="int8", data=feeds)
    assert result.to_dict()["other_weights"] == {"table": "int8_weight"}


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_stays_wide_where_it_would_drown_quiet_channels(axis):
    gains = np.expand_dims(np.where(np.arange(64) % 8, 1, 1e-3), 1 - axis).astype(np.float32)
    text = "g (float[64,64] x) => (float[64,64] y) {h = Mul(x, gains) y = Add(h, table)}"
    model = parsed(text, gains=gains, table=(64, 64))
    result = onnxq.convert(model, precision="int8", data=normal_feeds(8, x=(64, 64)))
    assert result.to_dict()["other_weights"]["table"] != "int8_weight"


def test_a_long_bias_beside_a_table_is_not_worth_rounding():
    text = "g (float[256,1024] x) => (float[256,1024] y) {h = Add(x, table) y = Add(h, bias)}"
    result = onnxq.convert(parsed(text, table=(256, 1024), bias=(1024,)), precision="int8_weight")
    assert result.to_dict()["other_weights"] == {"table": "int8_weight"}


def test_the_float_products_of_an_attention_are_not_blamed_on_its_projection():
    text = """g (float[2,32,64] x) => (float[2,32,64] y) {
        y = com.microsoft.Attention<num_heads=2>(x, w, b)}"""
    model = parsed(text, w=(64, 192), b=(192,))
    model.opset_import.add(domain="com.microsoft", version=1)
    result = onnxq.convert(model, precision="int8", data=normal_feeds(8, x=(2, 32, 64)))
    assert large_types(result.model) == ["INT8"]
    assert not result.evidence.unfused


@pytest.mark.parametrize(
    ("rows", "entry", "is_embedding"), [(4, -792, True), (512, -1e4, False), (1, -np.inf, False)]
)
def test_a_few_large_rows_do_not_make_a_table_a_mask(rows, entry, is_embedding):
    table = np.random.default_rng(0).normal(0, 20, (1024, 64)).astype(np.float32)
    table[:rows, 0] = entry
    model = parsed("g (int64[8] x) => (float[8,64] y) {y = Gather(table, x)}", table=table)
    feeds = [{"x": np.arange(8) + 520 + 8 * i} for i in range(16)]
    result = onnxq.convert(model, precision="int8_weight", data=feeds)
    assert bool(result.plan.embeddings) == is_embedding
    assert worst_sqnr(model, result.model, feeds) > 35


def test_a_mask_of_infinities_is_left_alone():
    mask = np.triu(np.full((64, 64), -np.inf, np.float32), 1)
    text = "g (float[64,64] x) => (float[64,64] y) {h = Add(x, mask) y = Softmax(h)}"
    result = onnxq.convert(parsed(text, mask=mask), precision="int8_weight")
    assert large_types(result.model) == ["FLOAT"]
    assert [x.reason for x in result.wide_weights] == ["it holds values that are not finite"]


@pytest.mark.parametrize(
    ("precision", "least_db"), [("fp16", 50), ("int8", 28), ("int8_weight", 32), ("fp8", 20)]
)
def test_a_tied_table_is_stored_once(precision, least_db):
    converted = onnxq.convert(tied(), precision=precision, data=IDS[:8]).model
    [stored] = large_types(converted)
    assert stored != "FLOAT"
    assert worst_sqnr(tied(), converted, IDS[8:]) > least_db


def test_overlapping_slices_of_a_weight_are_stored_once():
    text = f"""{ENDS} {{
        a = Slice(w, zero, low) b = Slice(w, step, high) h = MatMul(x, a) y = MatMul(h, b)}}"""
    bounds = {"zero": [0], "low": [64], "step": [8], "high": [72]}
    model = parsed(text, w=(72, 64), **{name: np.array(x) for name, x in bounds.items()})
    converted = onnxq.convert(model, precision="int8", data=FEEDS[:8]).model
    assert large_types(converted) == ["INT8"]
    assert channel_sqnr(model, converted, FEEDS[8:]) > 28


@pytest.mark.parametrize(("width", "percents"), [(2, []), (16, [20])])
def test_wide_weights_are_told_from_a_twentieth_on(width, percents):
    text = f"""g (float[4,2,64] x) => (float[4,2,{width}] y) {{
        h = MatMul(x, w) r = Tanh(h) y = MatMul(r, head)}}"""
    model = parsed(text, w=(64, 64), head=(64, width))
    result = onnxq.convert(model, precision="int8_weight", skip="MatMul_1")
    assert [x["percent"] for x in result.to_dict()["wide_weights"]] == percents


def test_the_summary_says_what_stayed_wide_and_why(onnxq_cli, tmp_path):
    onnx.save(recurrent(), tmp_path / "m.onnx")
    summary = onnxq_cli("convert", "m.onnx", "--precision", "int8_weight", "--skip", "rnn").stdout
    assert "100% of the weights stayed wide, w, r: --skip" in " ".join(summary.split())


def test_silero_vad_shrinks_below_two_fifths(shared):
    name = "silero_vad_16k_op15"
    source = shared / "data" / "third_party_models" / f"{name}.onnx"
    result = onnxq.convert(source, precision="int8_weight")
    assert result.model.ByteSize() < 0.4 * source.stat().st_size
    assert worst_sqnr(onnx.load(source), result.model, feeds_for(name, shared, "val", 16)) > 15
