"""Which outputs make a head, what each task counts, and on how many samples."""

import numpy as np
import pytest
from fixtures.detectors import pictures, replaying
from fixtures.heads import (
    COUNT,
    LENGTH,
    heat_maps,
    logits,
    reading,
    sentences,
    softmax,
    speech,
    told,
)
from fixtures.judged import judged
from fixtures.models import parsed, random_weight
from scipy.stats import kendalltau
from sklearn.metrics import f1_score

import onnxq
from onnxq.cli.console import verdict_lines

IMAGES, TEXT, ROWS = pictures(COUNT), sentences(), random_weight(1, (COUNT, 64))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_worst_head_decides_and_each_has_a_line(rng):
    kinds, grades = logits(rng, COUNT, 4), logits(rng, COUNT, 30)
    other = np.where(np.arange(COUNT)[:, None] % 2, grades, grades[::-1])
    score = judged(replaying(kind=kinds, grade=grades), replaying(kind=kinds, grade=other), IMAGES)
    assert score.verdict == "broken" and score.finding.startswith("in grade, ")
    assert score.agreement == 100 * np.mean(grades.argmax(1) == other.argmax(1))
    _, criterion, worst, best, _ = verdict_lines(score)
    assert "good takes 97% or more" in criterion
    assert worst == "grade is broken as classification"
    assert best.startswith("kind is good as classification: 100% of 64 samples keep")


def test_labels_go_to_the_head_that_they_fit(rng):
    kinds, grades = logits(rng, COUNT, 30), logits(rng, COUNT, 30)
    model = replaying(kind=kinds, grade=grades)
    score = judged(model, model, {"input": IMAGES, "label": grades.argmax(1)})
    assert (score.heads[0]["outputs"], score.metrics["top1"]) == (["grade"], 100)


@pytest.mark.parametrize(("last", "verdict"), [("ArgMax", "good"), ("ArgMin", "degraded")])
def test_a_label_beside_its_scores_is_no_head_but_must_not_be_lost(last, verdict):
    text = """g (float[N,64] x) => (int64[N] label, float[N,32] p) {{
        h = MatMul(x, w) p = Softmax(h) label = {}<axis=1, keepdims=0>(h)}}"""
    first, second = (parsed(text.format(x), w=random_weight()) for x in ("ArgMax", last))
    score = judged(first, second, ROWS)
    assert ([x["outputs"] for x in score.heads], score.verdict) == ([["p"]], verdict)


def test_two_parts_of_one_layer_are_two_heads():
    model = parsed(
        """g (float[N,64] x) => (float[N,31] p, float[N,1] age) {
            h = MatMul(x, w) s, age = Split<axis=1>(h, parts) p = Softmax(s)}""",
        w=random_weight(),
        parts=np.array([31, 1]),
    )
    assert [x["task"] for x in judged(model, model, ROWS).heads] == ["classification", "signal"]


def test_an_output_that_a_users_task_never_looks_at_is_judged(tmp_path, rng):
    (file := tmp_path / "own.py").write_text("def agree(a, b): return (a['y'] == b['y']).all()")
    values, depth = rng.normal(size=(2, COUNT, 9, 9))
    models = (replaying(y=values, depth=x) for x in (depth, -depth))
    score = judged(*models, IMAGES, task=file)
    assert [(x["task"], x["verdict"]) for x in score.heads] == [
        ("own", "good"),
        ("signal", "broken"),
    ]


def test_a_top_class_that_never_changes_proves_nothing(rng):
    values, noise = rng.normal(size=(2, COUNT, 5))
    first, near, far = (
        replaying(y=softmax(values + [9, 0, 0, 0, 0] + x * noise)) for x in (0, 0.01, 0.2)
    )
    assert judged(first, near, IMAGES).verdict == "good"
    score = judged(first, far, IMAGES)
    assert (score.agreement, score.verdict) == (100, "unknown") and "other classes" in score.doubt


def test_a_guessed_classifier_must_hold_as_numbers_too(rng):
    values = rng.normal(size=(COUNT, 6))
    models = replaying(y=values), replaying(y=0.8 * values)
    score = judged(*models, IMAGES)
    assert (score.agreement, score.verdict) == (100, "degraded") and "a guess" in score.assumption
    assert judged(*models, IMAGES, task="classification").verdict == "good"


def test_candidate_masks_that_tie_are_no_loss(rng):
    masks = 8 * rng.normal(size=(COUNT, 1, 16, 16)) + rng.normal(0, 0.02, (COUNT, 4, 16, 16))
    score = judged(
        *(replaying(masks=masks + rng.normal(0, x, masks.shape)) for x in (0, 0.02)), IMAGES
    )
    assert score.agreement < 50 and score.verdict == "good"


def test_tags_agree_by_their_f1_and_a_dead_one_is_named(rng):
    scores = 4 * rng.normal(size=(COUNT, 40)) - 2
    other = scores + rng.normal(0, 0.2, scores.shape) - 99 * (np.arange(40) == 7)
    truth = scores + rng.normal(size=scores.shape) > 0
    names = str({7: "cat"})
    model = told(replaying(y=scores), "multi-label", names=names)
    score = judged(model, replaying(y=other), {"input": IMAGES, "label": truth})
    assert score.agreement == pytest.approx(100 * f1_score(scores > 0, other > 0, average="micro"))
    assert score.metrics["f1"] == pytest.approx(100 * f1_score(truth, other > 0, average="micro"))
    assert score.verdict == "degraded" and score.finding.endswith("it mostly errs on cat")


def test_a_span_ends_after_it_begins(rng):
    def spans(starts, ends):
        sums = starts[:, :, None] + ends[:, None] + np.tril(np.full((LENGTH, LENGTH), -np.inf), -1)
        return np.stack(np.divmod(sums.reshape(COUNT, -1).argmax(1), LENGTH), 1)

    first = 3 * rng.normal(size=(2, COUNT, LENGTH))
    second = first + rng.normal(size=first.shape)
    models = (reading(end_logits=ends, start_logits=starts) for starts, ends in (first, second))
    score = judged(*models, {"input_ids": TEXT, "label": spans(*first)})
    same = 100 * (spans(*first) == spans(*second)).all(1).mean()
    assert score.task == "question-answering" and score.assumption.startswith("start_logits begins")
    assert score.agreement == score.metrics["top1"] == same < 90


def test_scores_agree_as_kendalls_tau_says(rng):
    scores, noise = rng.normal(size=(2, COUNT))
    score = judged(replaying(y=scores), replaying(y=scores + noise), IMAGES, task="ranking")
    assert score.agreement == pytest.approx(50 + 50 * kendalltau(scores, scores + noise).statistic)


def test_only_the_scores_of_one_query_are_ordered(rng):
    queries, passages = np.repeat(20 * rng.normal(size=COUNT // 4), 4), rng.normal(size=COUNT)
    models = (reading(y=(queries + x * passages)[:, None]) for x in (1, -1))
    score = judged(*models, sentences(pairs=True))
    assert (score.task, score.agreement, score.verdict) == ("ranking", 0, "broken")
    assert score.sqnr_db > 15


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_peaks_stay_or_move(rng, order):
    maps = heat_maps(rng)
    noisy, moved = maps + rng.normal(0, 0.02, maps.shape), np.roll(maps, 3, axis=2)
    first, *others = (replaying(y=x.transpose(order)) for x in (maps, noisy, moved))
    near, far = (judged(first, other, IMAGES) for other in others)
    peaks = [x.reshape(-1, 256).argmax(1) for x in (maps, noisy)]
    assert near.agreement == pytest.approx(100 * np.mean(peaks[0] == peaks[1]))
    assert (near.task, near.verdict, far.verdict) == ("keypoints", "good", "broken")


def test_sound_may_shift_in_phase_but_not_hiss(rng):
    sound, shifted = (speech(np.random.default_rng(1), phase=x) for x in (0, 2))
    hissing = sound + rng.normal(0, 2e-3, sound.shape)
    score = judged(replaying(y=sound), replaying(y=shifted), IMAGES, task="audio")
    assert (score.verdict, score.agreement) == ("good", None) and score.sqnr_db < 0
    score = judged(replaying(y=sound), replaying(y=hissing), IMAGES)
    assert score.verdict == "degraded" and "which is hiss" in score.finding and score.sqnr_db > 30


@pytest.mark.parametrize(
    ("pooling", "place", "verdict"),
    [(None, 0, "broken"), ("first", 0, "broken"), ("last", -1, "broken"), ("first", 7, "degraded")],
)
def test_one_token_may_be_the_whole_embedding(rng, pooling, place, verdict):
    tokens = rng.normal(size=(COUNT, 1, 96)) + rng.normal(0, 0.1, (COUNT, LENGTH, 96))
    (other := tokens.copy())[:, place] *= -1
    model = told(reading(y=tokens), "embedding", **({"onnxq.pooling": pooling} if pooling else {}))
    assert judged(model, reading(y=other), TEXT).verdict == verdict


@pytest.mark.parametrize(
    ("changed", "options", "samples", "verdict"),
    [
        ([], {}, 32, "good"),
        (range(0, 250, 2), {}, 32, "broken"),
        (range(32, 250, 6), {}, 64, "degraded"),
        (range(32, 250, 6), {"samples": 32}, 32, "good"),
    ],
)
def test_more_samples_are_scored_until_they_decide(rng, changed, options, samples, verdict):
    scores = logits(rng, 250, 10)
    other = scores + rng.normal(0, 0.1 * bool(changed), scores.shape)
    other[changed] = np.roll(other[changed], 1, axis=1)
    result = onnxq.compare(replaying(y=scores), replaying(y=other), data=pictures(250), **options)
    assert (result.samples, result.verdict) == (samples, verdict)


def test_a_conversion_reads_more_only_for_an_open_verdict(caplog):
    model = parsed(
        "g (float[N,64] x) => (float[N,32] y) {h=MatMul(x, w) y=Softmax(h)}", w=random_weight()
    )
    rows = random_weight(1, (600, 1, 64))
    scored = [
        onnxq.convert(model, precision=x, data=rows[:, 0]).evidence for x in ("fp16", "int4_weight")
    ]
    assert scored[0].samples == 32 and scored[1].samples in (64, 128, 256)
    feeds = (row[:, : 64 - (number > 180)] for number, row in enumerate(rows))
    assert onnxq.convert(model, precision="int4_weight", data=feeds).evidence.samples == 32
    assert "more samples, but they cannot be read" in caplog.text


def test_a_pattern_that_all_samples_share_is_no_signal(rng):
    room = 40 * rng.normal(size=(1, 1, 16, 16))
    visitors = 9 * heat_maps(rng, 1)
    first, near, empty = (replaying(depth=room + x * visitors) for x in (1, 0.99, 0))
    assert judged(first, near, IMAGES).verdict == "good"
    score = judged(first, empty, IMAGES)
    assert score.verdict == "degraded" and "from sample to sample" in score.finding
    assert score.centered_sqnr_db > 25


def test_points_with_further_columns_may_not_hide_behind_their_usual_pose(rng):
    pose, moves, noise = rng.normal(size=(33, 5)), *rng.normal(0, 0.1, (2, COUNT, 33, 5))
    noise[..., 2:] = 0
    first, near, far = (replaying(y=pose + moves + x * noise) for x in (0, 0.03, 0.33))
    assert [judged(first, x, IMAGES).verdict for x in (near, far)] == ["good", "degraded"]


def test_silent_channels_have_no_say_but_a_small_column_has(rng):
    notes = np.where(rng.random((COUNT, 50, 30)) < 0.1, 9, 0) * (np.arange(30) < 10)
    notes = (notes + rng.uniform(0, 1e-3, notes.shape)).transpose(0, 2, 1)
    table = rng.normal(size=(COUNT, 30)) * np.where(np.arange(30) < 10, 9, 1e-3)
    for values, verdict in ((notes, "good"), (table, "broken")):
        models = replaying(y=values), replaying(y=values.round(2))
        assert judged(*models, IMAGES, task="signal").verdict == verdict


def test_logits_that_may_be_tags_must_hold_as_tags_too(rng):
    tags = np.where(rng.random((COUNT, 12)) < 0.15, 2, -9) + rng.normal(0, 0.5, (COUNT, 12))
    tags[np.arange(COUNT), rng.integers(6, size=COUNT)] = 14
    dead = np.where(np.arange(12) == 9, tags.clip(max=-0.1), tags)
    score = judged(replaying(logits=tags), replaying(logits=dead), IMAGES)
    assert [(x["task"], x["verdict"]) for x in score.heads] == [
        ("classification", "good"),
        ("multi-label", "degraded"),
    ]
    labelled = {"input": IMAGES, "label": tags > 0}
    assert judged(replaying(logits=tags), replaying(logits=dead), labelled).task == "multi-label"


def test_samples_are_scored_until_each_tag_has_been_given(rng):
    scores = np.where(rng.random((250, 8)) < 0.3, 0.99, 1e-4)
    scores[:40, 3] = 1e-4
    models = told(replaying(y=scores), "multi-label"), replaying(y=scores * (np.arange(8) != 3))
    assert onnxq.compare(*models, data=pictures(250)).verdict == "degraded"


def test_a_name_alone_makes_no_classifier(rng):
    values = 3 * rng.normal(size=(COUNT, 6))
    rivals = values - values.mean(1, keepdims=True)
    for scores, verdict in ((values, "degraded"), (rivals, "good")):
        score = judged(replaying(scores=scores), replaying(scores=0.8 * scores), IMAGES)
        assert (score.agreement, score.verdict) == (100, verdict)


def test_a_score_for_a_pair_may_be_cut_at_a_threshold(rng):
    scores, pairs = rng.normal(size=(COUNT, 1)), sentences(pairs=True)
    models = reading(y=scores), reading(y=scores + 0.3)
    assert judged(*models, pairs).verdict == "degraded"
    assert judged(*models, pairs, task="ranking").verdict == "good"


def test_one_output_may_hold_both_ends_of_an_answer(rng):
    starts, other = logits(rng, COUNT, LENGTH), rng.normal(size=(COUNT, LENGTH))
    for second, task in ((starts, "question-answering"), (-starts, "token-classification")):
        model = reading(logits=np.stack([starts, second + other], 2))
        assert judged(model, model, TEXT).task == task


def test_stereo_may_come_last(rng):
    sound = np.stack([speech(rng), speech(rng)], 2)
    score = judged(
        replaying(y=sound), replaying(y=sound + rng.normal(0, 2e-3, sound.shape)), IMAGES
    )
    assert score.task == "audio" and "which is hiss" in score.finding


@pytest.mark.parametrize(("shuffled", "verdict"), [("", "good"), ("points", "broken")])
def test_the_best_points_may_swap_with_all_that_describes_them(rng, shuffled, verdict):
    outputs = {
        "points": rng.integers(64, size=(COUNT, 40, 2)),
        "scores": np.sort(rng.random((COUNT, 40)))[:, ::-1],
        "descriptors": rng.normal(size=(COUNT, 40, 32)),
    }
    swapped = {name: x[:, np.arange(40) ^ (name != shuffled)] for name, x in outputs.items()}
    score = judged(replaying(**outputs), replaying(**swapped), IMAGES)
    assert ([{*x["outputs"]} for x in score.heads], score.verdict) == ([{*outputs}], verdict)


def test_an_output_that_is_always_empty_was_not_tried():
    model = parsed(
        """g (float[1,64] x) => (float[K] y) {
            f = Reshape(x, flat) k = Greater(f, t) y = Compress(f, k)}""",
        flat=np.array([-1]),
        t=np.float32(1e9),
    )
    score = judged(model, model, ROWS)
    assert score.verdict == "unknown" and "y is always empty" in score.finding
