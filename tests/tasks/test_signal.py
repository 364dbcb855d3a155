"""What counts as signal in an output."""

import numpy as np
import pytest
from fixtures.detectors import pictures, replaying
from fixtures.judged import judged
from fixtures.models import parsed, random_weight

import onnxq
from onnxq.tasks.audio import Audio

RNG = np.random.default_rng(0)
VALUES, NOISE = RNG.normal(size=(2, 32, 20, 4))


def score_of(expected, actual):
    return judged(replaying(y=expected), replaying(y=actual), pictures(32), task="signal")


def test_an_offset_does_not_pass_for_signal():
    score = score_of(288 + VALUES, 288 + VALUES + 0.5 * NOISE)
    ratios = (0.5 * NOISE).reshape(-1, 4).var(0) / VALUES.reshape(-1, 4).var(0)
    assert score.centered_sqnr_db == pytest.approx(-10 * np.log10(ratios.mean()), abs=0.1)
    assert score.sqnr_db > 50 and score.verdict == "broken"


def test_a_loud_channel_does_not_hide_a_lost_one():
    loud = VALUES * [1000, 1000, 1000, 0.01]
    score = score_of(loud, loud * [1, 1, 1, 0])
    assert score.sqnr_db > 90 and score.verdict == "broken"


@pytest.mark.parametrize("hidden", [-1e9, -1e4, np.finfo(np.float32).min])
def test_a_masks_huge_values_are_left_out(hidden):
    is_hidden = np.arange(20)[:, None] >= 15
    masked = [np.where(is_hidden, hidden, x) for x in (VALUES, VALUES + NOISE)]
    expected = 10 * np.log10(np.sum(VALUES[:, :15] ** 2) / np.sum(NOISE[:, :15] ** 2))
    assert score_of(*masked).sqnr_db == pytest.approx(expected, abs=0.01)
    assert score_of(masked[0], VALUES).verdict == "broken", "a mask that is lost is an error"


def test_large_negative_values_that_are_no_mask_count():
    depths = -20_000 + 1000 * VALUES
    assert score_of(depths, depths + 100 * NOISE).centered_sqnr_db == pytest.approx(20, abs=1)


def test_indices_are_equal_or_not():
    indices = RNG.integers(100_000, 200_000, (32, 20, 4))
    score = score_of(indices, indices + (np.arange(4) < 2))
    assert score.sqnr_db == pytest.approx(3.01, abs=0.01) and score.verdict == "broken"


def test_ruined_indices_do_not_hide_beside_sound_floats():
    indices = RNG.integers(1000, size=(32, 20))
    first, second = (replaying(y=VALUES, ids=x) for x in (indices, indices[::-1]))
    with pytest.raises(onnxq.OnnxqError, match=r"broken: in ids, \d% of the values are"):
        onnxq.compare(first, second, data=pictures(32), task="signal", min_sqnr=30)


def test_a_rounded_float_is_a_quantity():
    text = "g (float[N,64] x) => (int32[N,32] y) { h = MatMul(x, w) y = Cast<to=6>(h) }"
    first, second = (parsed(text, w=random_weight() * np.float32(x)) for x in (100, 101))
    assert judged(first, second, random_weight(1, (32, 64))).sqnr_db == pytest.approx(40, abs=0.5)


def test_a_dropout_that_trains_draws_alike_too():
    text = "g (float[N,64] x) => (float[N,64] y) { y = Dropout(x, half, on) }"
    model = parsed(text, half=np.float32(0.5), on=np.True_)
    assert judged(model, model, random_weight(1, (32, 64))).sqnr_db is None


def test_both_models_get_the_same_random_draws():
    model = parsed(
        """g (float[N,64] x) => (float[N,32] y) {
            h = MatMul(x, w) n = RandomNormalLike<scale=8.0>(h) y = Add(h, n)
        }""",
        w=random_weight(),
    )
    result = onnxq.convert(model, precision="int8", data=random_weight(1, (128, 64)), task="signal")
    assert result.evidence.sqnr_db > 30
    assert not any(a.name == "seed" for node in result.model.graph.node for a in node.attribute)


def melody(pitches, lengths, phase=0.0):
    frequency = np.repeat(pitches, lengths)
    return sum(np.sin(k * (np.cumsum(frequency) + phase)) / k for k in (1, 2, 3))[None]


def test_speech_survives_a_shift_but_not_other_words():
    pitches = RNG.uniform(0.05, 0.8, 12)
    spoken = melody(pitches, [2000] * 12)

    def decibels(other):
        task = Audio("y", is_generated=True, is_named=False)
        return task.own_figures(task.tally_one(spoken, other))["centered_sqnr_db"]

    assert decibels(melody(pitches, RNG.integers(1800, 2300, 12), phase=1.0)) > 14
    assert decibels(melody(pitches[::-1], [2010] * 12)) < 6
    assert decibels(spoken[:, :8000]) < 1
    assert decibels(spoken[:, :0]) < 1


def test_a_length_that_depends_on_the_values_is_compared_by_warping():
    def speaker(pace):
        return parsed(
            """g (float[1,1] x) => (float[T] y) {
                s = Squeeze(x) n = Mul(s, pace) t = Range(zero, n, one) u = Div(t, n)
                v = Mul(u, u) c = Mul(v, n) p = Mul(c, pitch) y = Sin(p)
            }""",
            **{
                k: np.float32(v)
                for k, v in {"pace": pace, "zero": 0, "one": 1, "pitch": 1.2}.items()
            },
        )

    data = np.linspace(1, 1.5, 8, dtype=np.float32)[:, None]
    score = judged(speaker(20_000), speaker(20_300), data)
    assert score.sqnr_db <= 0 and score.verdict == "good"
    assert judged(speaker(20_000), speaker(5_000), data).verdict == "broken"
