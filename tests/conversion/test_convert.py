import logging
import re
import shutil

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, operators, pixels, run, sqnr_db, stored_types
from graphs.judging import parsed

import onnxq
from onnxq import OnnxqError
from onnxq.conversion import candidate
from onnxq.data.draw import Draw
from onnxq.passes.core.errors import VerificationError

CALIBRATION = {"input": pixels()[:64]}
DRAWN = list(Draw().order(64))
UNSEEN = pixels()[300:]
ORIGINAL = onnx.load(DIGITS)


def convert(**settings):
    return onnxq.convert(DIGITS, **{"data": CALIBRATION, "samples": 32} | settings)


@pytest.fixture
def every_step_stays(monkeypatch):
    """Some steps lose on this network, and a trial would drop them."""
    monkeypatch.setattr("onnxq.conversion.refining.trials.loss_db", lambda *_: -1)


def precisions(result):
    return {layer.alias: layer.precision for layer in result.plan.layers.values()}


@pytest.mark.parametrize(
    ("precision", "stored", "least_db"),
    [
        ("fp16", "FLOAT16", 50),
        ("fp8", "FLOAT8E4M3FN", 22),
        ("fp8_weight", "FLOAT8E4M3FN", 25),
        ("int8", "INT8", 35),
        ("int8_weight", "INT8", 40),
        ("int4_weight", "INT4", 18),
    ],
)
def test_each_precision_stores_its_type_and_keeps_the_answers(precision, stored, least_db):
    result = convert(precision=precision)
    onnx.checker.check_model(result.model, full_check=True)
    assert stored in stored_types(result.model)
    assert result.size_bytes < 0.6 * DIGITS.stat().st_size
    assert sqnr_db(run(ORIGINAL, UNSEEN), run(result.model, UNSEEN)) > least_db
    assert result.model.graph.input == ORIGINAL.graph.input


def test_bf16_is_verified_by_emulation():
    result = convert(precision="bf16")
    assert "BFLOAT16" in stored_types(result.model)
    assert 30 < result.evidence.sqnr_db < 60
    assert result.evidence.latency_ms is None


def test_fp32_changes_no_answer():
    result = convert(precision="fp32")
    np.testing.assert_allclose(run(result.model, UNSEEN), run(ORIGINAL, UNSEEN), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "stored"),
    [("F143", "FLOAT8E4M3FNUZ"), ("F152", "FLOAT8E5M2FNUZ"), ("e5m2", "FLOAT8E5M2")],
)
def test_fixed_fp8_scales_are_powers_of_two(name, stored):
    model = onnxq.convert(DIGITS, precision="fp8", fp8_params=f"{name},{name},-3,-4").model
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    widenings = [node for node in model.graph.node if node.op_type == "DequantizeLinear"]
    scales = {(n.input[0] in arrays, float(arrays[n.input[1]].item())) for n in widenings}
    assert scales == {(False, 2**-3), (True, 2**-4)}
    assert stored in stored_types(model)


def test_the_reported_figures_are_of_the_held_out_samples():
    result = convert(precision="int8")
    held_out = CALIBRATION["input"][DRAWN[32:]]
    assert (result.evidence.verified_on, result.evidence.samples) == ("held-out", 32)
    expected = sqnr_db(run(ORIGINAL, held_out), run(result.model, held_out))
    assert result.evidence.sqnr_db == pytest.approx(expected, abs=0.05)


def test_held_out_samples_do_not_shape_the_model():
    other = pixels()[:64].copy()
    other[DRAWN[32:]] = pixels()[100:132]
    assert convert(precision="int8").model == convert(precision="int8", data=other).model


def test_with_no_spare_samples_a_share_is_held_back():
    result = convert(precision="int8", samples=128)
    assert (result.evidence.verified_on, result.evidence.samples) == ("held-out", 16)
    assert result.model == convert(precision="int8", samples=48).model
    assert result.model == convert(plan=result.plan, samples=None).model


def test_a_single_feed_gives_up_some_of_its_rows():
    result = convert(precision="int8", data=[CALIBRATION])
    assert result.evidence.finding.startswith("100% of 16 samples keep")
    assert result.model == convert(plan=result.plan, data=[CALIBRATION]).model


def test_with_nothing_to_hold_back_there_is_no_verdict():
    evidence = convert(precision="int8", data={"input": pixels()[:1]}).evidence
    assert (evidence.verified_on, evidence.verdict) == ("synthetic", "unknown")
    assert convert(precision="fp16", data=None).evidence.verified_on == "synthetic"


def test_a_single_feed_with_no_rows_has_none_to_give_up():
    model = parsed("g (float[N,4] x) => (float[N,4] y) {y = Softmax(x)}")
    result = onnxq.convert(model, precision="fp16", data=[{"x": np.zeros((0, 4), np.float32)}])
    assert result.evidence.verified_on == "synthetic"


def test_one_feed_is_enough_for_a_model_that_no_made_up_input_fits():
    model = parsed("""g (float[5,7] x, int64[2] size) => (float[A,B] y) {
        h = Tanh(x) y = Reshape<allowzero=1>(h, size)}""")
    feed = {"x": np.linspace(-1, 1, 35, dtype=np.float32).reshape(5, 7), "size": np.array([7, 5])}
    with pytest.raises(OnnxqError, match="synthetic inputs"):
        onnxq.convert(model, precision="fp16")
    evidence = onnxq.convert(model, precision="fp16", data=[feed]).evidence
    assert (evidence.verified_on, evidence.verdict) == ("synthetic", "unknown")
    assert evidence.sqnr_db > 60


def test_made_up_inputs_far_beyond_the_one_feed_do_not_fail_its_conversion():
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model = parsed(
        """g (float[1,64] x) => (float[1,64] y) {
            h = MatMul(x, w) h2 = Mul(h, h) h4 = Mul(h2, h2) y = MatMul(h4, w)}""",
        w=weight,
    )
    feed = {"x": np.linspace(-0.2, 0.2, 64, dtype=np.float32)[None]}
    evidence = onnxq.convert(model, precision="fp16", data=[feed]).evidence
    assert (evidence.verified_on, evidence.verdict) == ("synthetic", "unknown")
    assert evidence.sqnr_db > 50


def test_the_losses_give_six_different_models():
    losses = ("mse", "mae", "snr", "kld", "cos_dist", "gptq")
    graphs = {convert(precision="fp8", loss=x).model.graph.SerializeToString() for x in losses}
    assert len(graphs) == 6


def test_every_int8_layer_fuses():
    assert convert(precision="int8").evidence.unfused == []


def test_a_layer_that_does_not_fuse_is_named():
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model = parsed(
        "g (float[1,8,64] x) => (float[1,8,64] y) { [dense] h = MatMul(x, w)\n y = Add(h, b) }",
        w=weight,
        b=weight[0],
    )
    data = {"x": np.float32(weight).reshape(8, 8, 64)}
    assert onnxq.convert(model, precision="int8", data=data).evidence.unfused == []
    result = onnxq.convert(model, precision="int8", data=data, bias_shaping=False)
    assert result.evidence.unfused == ["dense"]
    assert "float kernels: MatMul_0" in result.warnings[0]


def test_skip_only_and_fallback_choose_the_layers():
    skipped = precisions(convert(precision="fp8", skip="Conv_0,Gemm_0"))
    assert [alias for alias, kind in skipped.items() if kind == "fp16"] == ["Conv_0", "Gemm_0"]
    alone = precisions(convert(precision="fp8", only=["Conv_2"], fallback="fp32"))
    assert alone == dict.fromkeys(alone, "fp32") | {"Conv_2": "fp8"}
    assert precisions(convert(precision="int8", skip_op="Gemm"))["Gemm_0"] == "fp32"


@pytest.mark.parametrize("precision", ["fp8", "int8"])
def test_keep_fp16_takes_the_layer_that_costs_most_alone(precision, every_step_stays):
    flags = {"precision": precision, "data": {"input": pixels()[:176]}, "samples": 128}
    kept = convert(keep_fp16=1, **flags)
    alone = {
        x: convert(only=x, fallback="fp32", **flags).evidence.sqnr_db for x in precisions(kept)
    }
    [chosen] = [alias for alias, kind in precisions(kept).items() if kind == "fp16"]
    assert alone[chosen] < min(alone.values()) + 1.5 < max(alone.values())
    assert kept.evidence.sqnr_db > convert(**flags).evidence.sqnr_db


def test_keep_fp16_auto_stays_within_a_tenth_of_the_arithmetic():
    plain, kept = (convert(precision="fp8", keep_fp16=count) for count in (0, "auto"))
    rows = onnxq.inspect(kept.model).to_dict()["layers"]
    in_fp16 = sum(row["macs"] for row in rows if row["precision"] == "fp16")
    assert 0 < in_fp16 <= 0.1 * sum(row["macs"] for row in rows)
    assert kept.evidence.sqnr_db > plain.evidence.sqnr_db


@pytest.mark.parametrize("step", ["equalization", "range_search", "gptq", "bias_correction"])
def test_a_step_is_recorded_and_can_be_turned_off(step, every_step_stays):
    flags = {"precision": "int8", "data": {"input": pixels()[:112]}, "samples": 64}
    with_it, without = convert(**flags), convert(**flags, **{step: False})
    assert with_it.plan.steps[step]
    assert step not in without.plan.steps
    assert with_it.model.graph != without.model.graph


def test_reduce_range_keeps_weights_in_seven_bits():
    tensors = convert(precision="int8", reduce_range=True).model.graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8]
    assert 60 <= max(np.abs(array.astype(int)).max() for array in weights) <= 64


def test_int8_without_data_says_what_to_pass():
    with pytest.raises(OnnxqError, match="--data"):
        onnxq.convert(DIGITS, precision="int8")


def test_dynamic_ranges_need_no_data():
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model = parsed("g (float[4,64] x) => (float[4,64] y) { y = MatMul(x, w) }", w=weight)
    result = onnxq.convert(model, precision="int8", activations="dynamic")
    assert "DynamicQuantizeLinear" in operators(result.model)
    assert result.evidence.sqnr_db > 30


def test_a_ruined_result_is_called_broken_and_gets_no_idle_advice(caplog):
    with caplog.at_level(logging.WARNING):
        result = convert(precision="fp8", fp8_params="F143,F143,-12,-3")
    assert result.evidence.verdict == "broken"
    assert "Poor accuracy" in caplog.text
    assert "--min-agreement" in result.warnings[-1] and "--skip" not in result.warnings[-1]


def test_the_suggested_skip_is_chosen_by_the_outputs_and_gives_what_it_says():
    """Four layers have the larger error of their own, but the output hardly hears them."""
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal((32, 32), np.float32) / 6 for name in "abcdw"}
    for name in "abcd":
        weights[name][0] *= 3000
    weights["w"][0] *= 500
    model = parsed(
        """g (float[N,32] x) => (float[N,32] y) {
            p = MatMul(x, a) q = MatMul(x, b) r = MatMul(x, c) s = MatMul(x, d) t = Sum(p, q, r, s)
            faint = Mul(t, little) h = MatMul(x, w) y = Add(h, faint)
        }""",
        **weights,
        little=np.float32(1e-3),
    )
    data = rng.standard_normal((64, 32), np.float32) * (np.arange(32) > 0)
    options = {"precision": "int8_weight", "data": data, "gptq": False, "task": "signal"}
    options["smoothing"] = False  # It would mend these weights.
    [warning] = [text for text in onnxq.convert(model, **options).warnings if "--skip" in text]
    skipped, promise = re.search(r"--skip (\S+), which gives (.*)\.$", warning).groups()
    better = onnxq.convert(model, **options, skip=skipped)
    assert skipped.startswith("MatMul_4,")
    assert promise == f"good: {better.evidence.finding}"
    assert not any("--skip" in text for text in better.warnings)


def test_a_model_without_layers_has_nothing_to_convert():
    model = parsed("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    result = onnxq.convert(model, precision="int8_weight")
    assert "nothing to convert" in result.warnings[0]


@pytest.mark.parametrize(("operator", "message"), [("Log", "NaN"), ("NoSuchOp", "not valid")])
def test_a_broken_result_is_refused(monkeypatch, operator, message):
    def sabotage(prepared, *_):
        model = prepared.clone()
        model.graph[-1].op_type = operator
        return model

    monkeypatch.setattr(candidate, "rewrite", sabotage)
    model = parsed("g (float[64] x) => (float[64] y) { y = Abs(x) }")
    with pytest.raises(VerificationError, match=message):
        onnxq.convert(model, precision="fp16")


def test_the_input_is_never_changed(tmp_path):
    proto = onnx.load(DIGITS)
    onnxq.convert(proto, precision="int8", data=CALIBRATION)
    assert proto == ORIGINAL
    path = shutil.copy(DIGITS, tmp_path)
    with pytest.raises(OnnxqError, match="also an input"):
        onnxq.convert(path, precision="fp16").save(path)
    assert onnx.load(path) == ORIGINAL
    assert onnx.load(path) == ORIGINAL


def test_the_originals_metadata_survives():
    proto = onnx.load(DIGITS)
    proto.metadata_props.add(key="owner", value="vision team")
    converted = onnxq.convert(proto, precision="fp16").model
    assert all(entry in converted.metadata_props for entry in proto.metadata_props)
