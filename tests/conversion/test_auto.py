"""With no precision, a conversion finds the narrowest one that is good."""

import json

import numpy as np
import pytest
from fixtures import generative as tiny
from fixtures.digits import sqnr_db
from fixtures.models import parsed, random_weight
from graphs.judging import session

import onnxq
from onnxq.analysis.speed import Pace
from onnxq.conversion.auto import promotion, search

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(420, 48)).astype(np.float32)
PLAIN = {"equalization": False, "smoothing": False, "centering": False}


def chain(third="c = Identity(b)", fourth="d = Gemm(c, w3)", **more):
    """Five layers with one output, of which a test spoils the fourth."""
    weights = {f"w{n}": np.linalg.qr(random_weight(n, (48, 48)))[0] for n in range(4)}
    return parsed(
        f"""g (float[N,48] x) => (float[N,48] y) {{ z = Gemm(x, w0) a = Gemm(z, w1) b = Gemm(a, w2)
            {third} {fourth} y = Gemm(d, w0) }}""",
        **weights | more,
    )


def loud_channel():
    """One input of the fourth layer is a thousand times the others, and has no say."""
    gains, weight = np.ones(48, np.float32), np.linalg.qr(random_weight(3, (48, 48)))[0]
    gains[0], weight[0] = 1000, 0
    return chain(
        "t = Tanh(b) c = Mul(t, gains) ",
        "e = Softsign(b) f = Add(c, e) d = Gemm(f, w3)",
        gains=gains,
        w3=weight,
    )


def loud_weights():
    """The fourth layer has weights that are a thousand times the others, and meet only zeros."""
    gains, weight = np.ones(48, np.float32), np.linalg.qr(random_weight(3, (48, 48)))[0]
    gains[0], weight[0] = 0, 100
    return chain("t = Tanh(b) c = Mul(t, gains)", gains=gains, w3=weight)


def kept_db(model, result):
    fresh = {"x": np.random.default_rng(1).normal(size=(64, 48)).astype(np.float32)}
    return sqnr_db(*(session(x).run(None, fresh)[0] for x in (model, result.model)))


def precisions(result):
    return [layer.precision for layer in result.plan.layers.values()]


def test_a_good_int8_is_taken_as_it_is():
    auto, named = (onnxq.convert(chain(), data=ROWS, precision=x) for x in (None, "int8"))
    assert auto.model == named.model and auto.evidence.verdict == "good"
    assert [(x.name, x.verdict) for x in auto.candidates] == [("int8", "good")]
    assert named.to_dict()["candidates"] == []


@pytest.mark.parametrize(
    ("make", "options", "wider"),
    [
        (loud_channel, {}, "int8_weight"),
        (loud_channel, {"target": "tensorrt"}, "fp16"),
        (loud_channel, {"target": "qnn", "shape": {"x": [1, 48]}}, "w8a16"),
        (loud_weights, {}, "fp32"),
    ],
)
def test_only_the_layer_at_fault_is_promoted_and_the_plan_repeats_it(make, options, wider):
    model, options = make(), {"data": ROWS, "task": "signal"} | PLAIN | options
    assert onnxq.convert(model, precision="int8", **options).evidence.verdict != "good"
    result = onnxq.convert(model, **options)
    assert (result.evidence.verdict, result.evidence.verified_on) == ("good", "held-out")
    assert [x == wider for x in precisions(result)] == [False, False, False, True, False]
    assert result.candidates[0].verdict != "good"
    assert next(x.name for x in result.candidates if x.chosen_as).startswith("int8, with ")
    if "target" not in options:
        assert kept_db(model, result) > 20
    assert onnxq.convert(model, plan=result.plan, **options).model == result.model


def test_fp16_is_the_last_resort():
    """ONNX Runtime quantizes the input of a layer with narrow weights in this target's form."""
    result = onnxq.convert(loud_channel(), data=ROWS, target="openvino", task="signal", **PLAIN)
    assert (result.plan.precision, result.evidence.verdict) == ("fp16", "good")


def test_samples_that_refute_a_choice_join_the_search_and_give_no_verdict(monkeypatch):
    """Only the held-out rows leave the calibrated range."""
    scored = []
    monkeypatch.setattr(
        "onnxq.conversion.conclusion.doubted", lambda x, _, by: scored.append(by.held_out) or x
    )
    rows = ROWS * np.where((np.arange(420) >= 128) & (np.arange(420) < 160), 8, 1)[:, None]
    data = (row[None].astype(np.float32) for row in rows)
    result = onnxq.convert(chain(), data=data, task="signal")
    assert result.evidence.verdict == "good" and result.candidates[0].verdict != "good"
    assert "int8" not in precisions(result)
    assert max(abs(batch.feed["x"]).max() for batch in scored[0].batches) < 6


def test_without_fresh_samples_a_poor_verdict_stands():
    rows = ROWS[:176] * np.where((np.arange(176) >= 128) & (np.arange(176) < 160), 8, 1)[:, None]
    result = onnxq.convert(chain(), data=iter(np.float32(rows[:, None])), task="signal")
    assert result.evidence.verdict != "good" and "With more --data" in result.warnings[0]


@pytest.mark.parametrize(("float_ms", "precision"), [(5, "int8_weight"), (20, "int8")])
def test_float_arithmetic_wins_where_it_is_faster(monkeypatch, float_ms, precision):
    monkeypatch.setattr(search, "paces_of", lambda *_: [Pace(10), Pace(float_ms)])
    assert {*precisions(onnxq.convert(chain(), data=ROWS))} == {precision}
    assert {*precisions(onnxq.convert(chain(), data=ROWS, full_integer=True))} == {"int8"}


@pytest.mark.parametrize(
    ("make", "target", "precision"),
    [(chain, "cpu", "int8_weight"), (chain, "tensorrt", "fp16"), (loud_weights, "cpu", "fp16")],
)
def test_without_data_it_takes_a_safe_format(make, target, precision):
    result = onnxq.convert(model := make(), target=target)
    assert (result.plan.precision, result.evidence.verdict) == (precision, "unknown")
    assert result.size_bytes < 0.7 * result.original_size_bytes and kept_db(model, result) > 30


def test_a_single_sample_is_no_worse_than_none():
    one, none = (onnxq.convert(chain(), data=x) for x in (ROWS[:1], None))
    assert kept_db(chain(), one) > kept_db(chain(), none) - 1


def test_samples_that_calibration_saw_do_not_decide_alone():
    """The trials' few samples, like the verdict's, leave the calibrated range."""
    rows = ROWS[:100] * np.where(np.arange(100) >= 66, 1.5, 1)[:, None]
    result = onnxq.convert(chain(), data=iter(np.float32(rows[:, None])), task="signal")
    assert result.candidates[0].verdict == result.evidence.verdict == "good"
    assert "int8_weight" in precisions(result)


def test_an_fp16_original_does_not_grow():
    half = onnxq.convert(loud_weights(), precision="fp16")
    result = onnxq.convert(half.model, data=ROWS, task="signal", **PLAIN)
    assert result.evidence.verdict == "good" and result.size_bytes <= 1.02 * half.size_bytes


def test_integers_stay_around_a_layer_in_float():
    result = onnxq.convert(loud_weights(), data=ROWS, task="signal", full_integer=True, **PLAIN)
    assert precisions(result) == ["int8", "int8", "int8", "fp32", "int8"]


def test_an_old_opset_leaves_fp16():
    model = chain()
    model.opset_import[0].version = 11
    assert onnxq.convert(model, data=ROWS, max_opset=11).plan.precision == "fp16"


def test_a_budget_goes_on_from_the_choice():
    result = onnxq.convert(loud_channel(), data=ROWS, min_sqnr=38, **PLAIN)
    assert result.evidence.sqnr_db >= 38 and result.budget and len(result.candidates) > 1


@pytest.mark.parametrize(
    ("options", "words"),
    [({"block_size": 16}, "applies to --precision int4_weight"), ({"target": "qnn"}, "--shape")],
)
def test_what_it_cannot_do_is_refused(options, words):
    with pytest.raises(onnxq.OnnxqError, match=words):
        onnxq.convert(chain(), **options)


def test_a_decoder_with_room_to_spare_tries_four_bits(tmp_path):
    def edit(weights):
        for name in weights.keys() - {"gain"}:
            weights[name] /= 4

    folder = tiny.save_language_model(tmp_path / "m", edit=edit)
    result = onnxq.convert(folder, data=tiny.save_text(tmp_path / "t.txt"), samples=24)
    assert [(x.name, x.verdict) for x in result.candidates] == [
        ("int8", "good"),
        ("int4_weight", "good"),
    ]


def test_each_graph_of_a_folder_is_promoted_by_the_noise_of_the_logits(tmp_path, monkeypatch):
    ranked, rank = [], promotion.sensitivities
    monkeypatch.setattr(
        promotion, "sensitivities", lambda *a, **k: ranked.append(rank(*a, **k)) or ranked[-1]
    )
    tiny.save_encoder_decoder(folder := tmp_path / "speech", graphs_in="onnx")
    tiny.save_clips(tmp_path / "clips", 40)
    result = onnxq.convert(folder, data=tmp_path / "clips")
    winners = [x for x in result.candidates if x.chosen_as]
    assert [x.name.partition(":")[0] for x in winners] == ["encoder_model", "decoder_model_merged"]
    assert {x.verdict for x in winners} == {"good"}
    assert ranked and all(min(noise.values()) > 0 for noise in ranked)


def test_the_summary_ends_with_what_was_tried(tmp_path, onnxq_cli):
    (tmp_path / "m.onnx").write_bytes(loud_channel().SerializeToString())
    np.save(tmp_path / "rows.npy", ROWS)
    command = "convert", "m.onnx", "--data", "rows.npy", *(f"--no-{step}" for step in PLAIN)
    *_, first, _, _, why = onnxq_cli(*command).stdout.splitlines()
    assert first.split()[:2] == ["Tried", "int8"]
    assert why.strip().startswith("chose int8, with 1 promoted to int8_weight: ")
    found = json.loads(onnxq_cli(*command, "--json", "--precision", "AUTO").stdout)
    assert (found["output"], found["precision"]) == ("m.auto.onnx", "int8")
