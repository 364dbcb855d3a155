"""A step that is fitted to data stays only if it does not lose on samples that it has not seen."""

import logging

import numpy as np
import pytest
from fixtures.digits import sqnr_db
from fixtures.models import linear, parsed, random_weight
from graphs.judging import session

import onnxq
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.refining.trials import is_beyond_chance
from onnxq.data.draw import Draw

WIDTH, ROWS = 32, 16
WEIGHT = random_weight(0, (WIDTH, WIDTH))
QUIET = np.where(np.arange(WIDTH) < WIDTH // 2, 0.02, 1).astype(np.float32)
# By turn: 32 samples calibrate, 32 give the verdict, and 16 are for the trial.
COUNT, TRIAL = 80, slice(64, None)
STATIC = {"precision": "int8", "activations": "static", "samples": 32}


def samples(seed=1):
    return random_weight(seed, (COUNT, ROWS, WIDTH))


def convert(model, in_turns, **options):
    """Convert with the samples drawn in this order."""
    data = in_turns[np.argsort([*Draw().order(len(in_turns))])]
    return onnxq.convert(model, data=data, **options)


def loud_reader():
    """Its first layer passes the channels on, and its second needs the quiet ones most."""
    text = f"""g (float[N,{ROWS},{WIDTH}] x) => (float[N,{ROWS},{WIDTH}] y) {{
        a = MatMul(x, u)\n h = Relu(a)\n y = MatMul(h, w) }}"""
    return parsed(text, u=np.eye(WIDTH, dtype=np.float32), w=WEIGHT / QUIET[:, None])


def with_a_surprise(turn):
    """In one sample, the quiet channels are as loud as the others."""
    data = samples() * QUIET
    data[turn] /= QUIET
    return data


def test_factors_that_gain_stay_and_cost_no_second_conversion(monkeypatch):
    runs, run = [], Candidate.of
    monkeypatch.setattr(Candidate, "of", lambda draft: runs.append(draft) or run(draft))
    result = convert(loud_reader(), samples() * QUIET, **STATIC)
    assert result.plan.steps.keys() >= {"equalization", "smoothing"} and len(runs) == 1


def test_factors_that_ruin_one_trial_sample_are_dropped_and_a_replay_follows(caplog):
    data = with_a_surprise(70)
    with caplog.at_level(logging.INFO, "onnxq"):
        result = convert(loud_reader(), data, **STATIC)
    assert "Leaving out equalization and smoothing" in caplog.text
    assert not (result.plan.channel_factors or result.plan.settings["equalization"])
    plain = convert(loud_reader(), data, equalization=False, smoothing=False, **STATIC)
    assert result.model == plain.model == convert(loud_reader(), data, plan=result.plan).model
    want, got = (session(x).run(None, {"x": data[70:71]})[0] for x in (loud_reader(), result.model))
    assert sqnr_db(want, got) > 20


def test_the_samples_of_the_verdict_decide_nothing():
    usual, surprised = (
        convert(loud_reader(), data, **STATIC) for data in (samples() * QUIET, with_a_surprise(40))
    )
    assert surprised.model == usual.model
    assert surprised.evidence.sqnr_db < usual.evidence.sqnr_db - 10


def test_calibration_gives_up_samples_for_the_trial_and_the_plan_says_so():
    data = with_a_surprise(30)[:64]
    result = convert(loud_reader(), data, **STATIC)
    assert result.plan.settings["trial_samples"] == 4 and not result.plan.channel_factors
    again = convert(loud_reader(), data, plan=result.plan)
    assert (again.model, again.evidence.sqnr_db) == (result.model, result.evidence.sqnr_db)
    assert "trial_samples" not in convert(loud_reader(), data, precision="fp16").plan.settings


def test_ranges_come_from_samples_that_did_not_shape_the_factors():
    data = samples() * QUIET
    data[1:32:2] *= np.float32(0.5) + random_weight(2, (WIDTH,)) ** 2
    one, other = (convert(loud_reader(), x, **STATIC).plan for x in (samples() * QUIET, data))
    assert one.channel_factors == other.channel_factors != []
    assert one.activations["h"].scale != other.activations["h"].scale


@pytest.mark.parametrize("is_misled", [False, True])
def test_weights_that_are_fitted_to_a_chance_of_the_samples_are_rounded_plainly(is_misled):
    data = samples()[:, 0]
    if is_misled:  # The channels move together, and GPTQ lets their errors grow and cancel.
        data[:32] = data[:32, :4] @ random_weight(3, (4, WIDTH)) * 30
    options = {"precision": "int4_weight", "samples": 32, "centering": False}
    result = convert(linear(WEIGHT), data + (0 if is_misled else data[:, :1]), **options)
    assert ("gptq" in result.plan.steps) == result.plan.settings["gptq"] == (not is_misled)
    if is_misled:
        assert result.model == convert(linear(WEIGHT), data, gptq=False, **options).model
        assert result.model == convert(linear(WEIGHT), data, plan=result.plan).model
        assert "gptq" in convert(linear(WEIGHT), data, loss="gptq", **options).plan.steps


@pytest.mark.parametrize(
    ("values", "loss_db", "least", "most"),
    [(1, -3, 0, 0.01), (1, 12, 0.75, 1), (10, -1, 0, 0.01), (10, 3, 0.9, 1), (1000, 1, 1, 1)],
)
def test_chance_seldom_drops_a_step_that_gains_or_keeps_one_that_loses(
    values, loss_db, least, most
):
    noises, rivals = np.random.default_rng(0).chisquare(values, (2, 400, 16))
    pairs = zip(noises * 10 ** (loss_db / 10), rivals, strict=True)
    assert least <= np.mean([is_beyond_chance(*pair, values) for pair in pairs]) <= most


def test_the_worst_sample_outweighs_a_gain_on_the_whole():
    noises, rival = np.array([*[0.3] * 15, 8]), np.ones(16)
    assert noises.sum() < rival.sum() and is_beyond_chance(noises, rival, 1000)


def test_one_of_a_few_samples_that_scatter_proves_only_a_large_loss():
    noises, rival = np.array([2.7, 18.0, 3.1, 4.2]), np.array([7.0, 12.1, 7.1, 4.1])
    assert not is_beyond_chance(noises, rival, 26_520)
    assert is_beyond_chance(noises * [1, 7, 1, 1], rival, 26_520)
