"""Recognizing each task, and what its agreement and verdict mean."""

import numpy as np
import onnxruntime as ort
import pytest
from fixtures.detectors import pictures, replaying
from fixtures.judged import judged
from fixtures.models import linear, parsed, random_weight
from onnx import helper, numpy_helper
from sklearn.metrics import jaccard_score

import onnxq
from onnxq.tasks.task import Task
from onnxq.tasks.verdict import Tallies

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((64, 64), np.float32)
IMAGES = RNG.standard_normal((8, 3, 16, 16), np.float32)
IDS = RNG.integers(1, 50, (32, 12))
MASK = (np.arange(12) < RNG.integers(3, 12, (32, 1))).astype(np.int64)
TEXT = {"ids": IDS * MASK, "mask": MASK}


def conv(channels, tail="y = Identity(c)", kind="float"):
    text = f"g (float[N,3,16,16] x) => ({kind}[] y) {{ c = Conv(x, w) {tail} }}".replace(
        "[] y", " y"
    )
    model = parsed(text, w=random_weight(0, (channels, 3, 1, 1)))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def encoder(width, table=None):
    """Each token's output is its row of the table, with a mask that reaches a Softmax."""
    return parsed(
        f"""g (int64[N,12] ids, int64[N,12] mask) => (float[N,12,{width}] y) {{
            m = Cast<to=1>(mask) l = Log(m) p = Softmax(l) z = Mul(p, zero) u = Unsqueeze(z, last)
            e = Gather(table, ids) y = Add(e, u)
        }}""",
        table=random_weight(0, (50, width)) if table is None else table,
        zero=np.float32(0),
        last=np.array([2]),
    )


def product(width, tail, output="float[N,C] y"):
    text = f"g (float[N,64] x) => ({output}) {{ h = MatMul(x, w) {tail} }}"
    return parsed(text, w=random_weight(0, (64, width)), k=np.array([3]))


@pytest.mark.parametrize(
    ("model", "data", "task"),
    [
        (product(10, "y = Identity(h)"), ROWS, "classification"),
        (product(128, "y = Softmax(h)"), ROWS, "classification"),
        (product(10, "y = ArgMax<axis=1, keepdims=0>(h)", "int64[N] y"), ROWS, "classification"),
        (product(10, "v, i = TopK(h, k)", "float[N,3] v, int64[N,3] i"), ROWS, "classification"),
        (product(384, "y = Identity(h)"), ROWS, "embedding"),
        (product(20, "y = LpNormalization(h)"), ROWS, "embedding"),
        (product(1, "y = Identity(h)"), ROWS, "signal"),
        (encoder(9), TEXT, "token-classification"),
        (encoder(128), TEXT, "embedding"),
        (conv(5), IMAGES, "segmentation"),
        (conv(5, "y = Transpose<perm=[0,2,3,1]>(c)"), IMAGES, "segmentation"),
        (conv(5, "y = ArgMax<axis=1>(c)", "int64"), IMAGES, "segmentation"),
        (conv(1, "y = Sigmoid(c)"), 20 * IMAGES, "segmentation"),
        (conv(1, "y = Sigmoid(c)"), IMAGES, "signal"),
        (product(40, "y = Sigmoid(h)"), ROWS, "multi-label"),
        (product(40, "y = Sigmoid(h)"), ROWS / 20, "signal"),
        (conv(3), IMAGES, "signal"),
        (conv(1), IMAGES, "signal"),
        (conv(5, "y = Relu(c)"), IMAGES, "signal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_graph_tells_the_task(model, data, task):
    score = judged(model, model, data)
    assert (score.task, score.verdict) == (task, "good")
    assert score.agreement == (None if task == "signal" else 100)


def test_the_user_overrules_what_export_stored_and_that_overrules_the_graph():
    model = product(10, "y = Identity(h)")
    helper.set_model_props(model, {"onnxq.task": "embedding"})
    assert judged(model, model, ROWS).task == "embedding"
    assert judged(model, model, ROWS, task=" Signal").task == "signal"
    with pytest.raises(onnxq.OnnxqError, match="Did you mean 'segmentation'"):
        judged(model, model, ROWS, task="segment")


def test_a_regression_does_not_hide_behind_its_largest_value():
    values = RNG.normal(size=(32, 4))
    forecast = replaying(y=288 + values)
    assert judged(forecast, forecast, pictures(32)).task == "signal"
    largest = np.array([0, 0, 0, 20])
    score = judged(replaying(y=values + largest), replaying(y=values * 0 + largest), pictures(32))
    assert (score.task, score.verdict) == ("signal", "broken")


def test_labels_tell_a_wide_classifier_from_an_embedder():
    model = linear(weight := random_weight(0, (64, 128)))
    score = judged(model, model, {"x": ROWS, "label": (ROWS @ weight).argmax(1)})
    assert (score.task, score.metrics["top1"]) == ("classification", 100)


def test_a_changed_tie_costs_little_and_a_changed_certainty_much():
    logits = np.zeros((64, 10))
    logits[np.arange(64), np.arange(64) % 9] = 8
    tied = logits.copy()
    tied[:16, 9] = 7.99
    changed = logits.copy()
    changed[:16, 9] = 8.01
    scores = [judged(replaying(y=x), replaying(y=changed), pictures(64)) for x in (tied, logits)]
    assert [(x.agreement, x.verdict) for x in scores] == [(75, "good"), (75, "broken")]
    assert scores[0].finding.endswith("the others were close calls")


def test_padding_counts_in_no_figure():
    table = random_weight(0, (50, 9))
    other = table.copy()
    other[0] = -5 * table[0]
    score = judged(encoder(9, table), encoder(9, other), TEXT)
    assert score.finding.startswith(f"100% of {MASK.sum()} tokens keep the original's class")
    assert (score.sqnr_db, score.centered_sqnr_db) == (None, None)


def test_a_tagger_that_always_gives_the_commonest_tag_is_broken():
    table = np.zeros((50, 9), np.float32)
    table[:, 0] = 5
    tagging = table.copy()
    tagging[:6, 3] = 10
    labels = np.where(MASK, tagging.argmax(1)[IDS], -100)
    score = judged(encoder(9, tagging), encoder(9, table), TEXT | {"label": labels})
    assert score.verdict == "broken"
    assert score.metrics["top1"] == pytest.approx(score.agreement)
    assert score.agreement == pytest.approx(100 * np.mean(IDS[MASK == 1] >= 6))


@pytest.mark.parametrize(("noise", "verdict"), [(0.03, "good"), (30, "broken")])
def test_an_embedder_is_judged_by_its_pooled_vectors(noise, verdict):
    table = random_weight(0, (50, 128))
    other = table + random_weight(1, (50, 128)) * np.where(
        np.arange(50)[:, None] % 4, 0.03, noise
    ).astype(np.float32)
    score = judged(encoder(128, table), encoder(128, other), TEXT)
    vectors = [(x[IDS] * MASK[..., None]).sum(1) for x in (table, other)]
    first, second = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in vectors)
    nearest = [np.argsort(-x @ x.T, axis=1)[:, 1:5] for x in (first, second)]
    kept = np.mean([len({*a} & {*b}) / 4 for a, b in zip(*nearest, strict=True)])
    assert score.cosine == pytest.approx((first * second).sum(1).mean())
    assert (score.agreement, score.verdict) == (pytest.approx(100 * kept), verdict)


def test_masks_are_scored_as_scikit_learn_scores_them():
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(8, 5, 64, 64))
    other = logits + rng.normal(0, 0.3, logits.shape)
    truth = np.where(
        rng.random((8, 64, 64)) < 0.1, -1, (logits + rng.normal(size=logits.shape)).argmax(1)
    )
    data = {"input": pictures(8), "label": truth}
    score = judged(replaying(mask=logits), replaying(mask=other), data)
    first, second = logits.argmax(1), other.argmax(1)
    agreement = jaccard_score(first.ravel(), second.ravel(), average="macro")
    miou = jaccard_score(truth[truth >= 0], second[truth >= 0], average="macro")
    assert (score.agreement, score.metrics["miou"]) == pytest.approx((100 * agreement, 100 * miou))


def test_losing_a_small_object_is_no_small_loss():
    masks = np.zeros((8, 64, 64), np.int64)
    masks[:, :8, :8] = 1
    score = judged(replaying(y=masks), replaying(y=masks * 0), pictures(8), task="segmentation")
    assert (score.verdict, round(score.agreement)) == ("broken", 49)


def test_an_output_that_the_task_does_not_read_is_still_judged():
    logits, depth = RNG.normal(size=(32, 10)), RNG.normal(size=(32, 9, 9))
    original = replaying(logits=logits, depth=depth)
    for factor, verdict in ((0.95, "good"), (0.8, "degraded"), (0.5, "broken")):
        score = judged(original, replaying(logits=logits, depth=depth * factor), pictures(32))
        assert (score.agreement, score.verdict) == (100, verdict)
        heads = [(x["outputs"], x["task"], x["verdict"]) for x in score.heads]
        assert heads == [(["logits"], "classification", "good"), (["depth"], "signal", verdict)]
    assert score.finding == "in depth, the centered SQNR against the original is 6.0 dB"


def test_many_labels_can_be_lost_while_the_top_one_stays():
    text = "g (float[N,64] x) => (float[N,C] prob) {h=MatMul(x, w) s=Add(h, b) prob=Sigmoid(s)}"
    models = (parsed(text, w=random_weight(), b=np.float32(bias)) for bias in (0, -60))
    score = judged(*models, ROWS)
    assert (score.task, score.agreement, score.verdict) == ("multi-label", 0, "broken")


def test_one_score_is_two_classes_to_who_asks_for_agreement():
    first, second = (linear(random_weight(0, (64, 1)) + x) for x in (0, 0.1))
    same = (ROWS @ random_weight(0, (64, 1)) > 0) == (ROWS @ (random_weight(0, (64, 1)) + 0.1) > 0)
    result = onnxq.compare(first, second, data=ROWS, samples=64, min_agreement=50)
    assert result.agreement == pytest.approx(100 * same.mean()) and result.agreement < 100


@pytest.mark.parametrize("form", ["last plane", "one-hot", "floats"])
def test_masks_come_in_the_forms_that_frameworks_give(form):
    logits = RNG.normal(size=(8, 5, 64, 64))
    masks = logits.argmax(1)
    labels = {"last plane": masks[..., None], "one-hot": np.eye(5)[masks].transpose(0, 3, 1, 2)}
    data = {"input": pictures(8), "label": labels.get(form, masks.astype(np.float32))}
    assert judged(replaying(mask=logits), replaying(mask=logits), data).metrics == {"miou": 100}


def test_too_few_samples_give_no_verdict_unless_it_is_plain():
    weight = random_weight()
    close, ruined = linear(weight * 1.01), linear(random_weight(1))
    assert judged(linear(weight), close, ROWS[:4]).verdict == "unknown"
    assert judged(linear(weight), ruined, ROWS[:4]).verdict == "broken"
    assert judged(linear(weight), close, ROWS[:32]).verdict == "good"
    assert onnxq.compare(linear(weight), close).verdict == "unknown"


def test_the_interval_holds_the_truth_about_as_often_as_it_says():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(300):
        tallies = Tallies()
        # The ten boxes of an image mostly share their fate.
        for kept in rng.binomial(10, rng.choice([0.4, 0.98], 40, p=[0.2, 0.8])):
            tallies.add(np.array([[[kept], [10.0]]]))
        found = tallies.estimate(Task().agreement, 400)
        hits += found.low <= 86.4 <= found.high
    assert 0.9 <= hits / 300 <= 0.99


def test_a_budget_on_agreement_or_on_a_drop_holds_for_any_task():
    model = conv(5, "r = Relu(c) y = Conv(r, v)")
    model.graph.initializer.append(numpy_helper.from_array(random_weight(1, (5, 5, 1, 1)), "v"))
    images = np.random.default_rng(2).standard_normal((48, 3, 16, 16), np.float32)
    masks = ort.InferenceSession(model.SerializeToString()).run(None, {"x": images})[0].argmax(1)
    options = {"precision": "fp8", "data": {"x": images, "label": masks}, "fallback": "fp32"}
    plain = onnxq.convert(model, **options).evidence
    assert plain.task == "segmentation" and plain.agreement < 97
    by_agreement = onnxq.convert(model, **options, min_agreement=plain.agreement + 0.5)
    by_drop = onnxq.convert(model, **options, max_drop=100 - plain.agreement - 0.5)
    assert by_agreement.budget.widened == by_drop.budget.widened != []
    assert by_drop.budget.drop == pytest.approx(100 - by_drop.evidence.agreement)
    with pytest.raises(onnxq.OnnxqError, match="judged as a signal"):
        onnxq.compare(model, model, data=images, task="signal", min_agreement=90)


def test_a_sequence_as_long_as_its_stride_is_not_taken_for_a_mask():
    text = "g (float[1,11,128] x) => (float[1,11,8] y) {h = MatMul(x, w) y = Add(h, b)}"
    model = parsed(text, w=random_weight(shape=(128, 8)), b=random_weight(shape=8))
    data = {"x": random_weight(shape=(4, 11, 128))}
    assert onnxq.compare(model, model, data=data).to_dict()["task"] == "signal"


@pytest.mark.parametrize(
    ("model", "rows", "task"),
    [
        (product(10, "y = Identity(h)"), ROWS, "classification"),
        (product(10, "y = ArgMax<axis=1, keepdims=0>(h)", "int64[N] y"), ROWS, "classification"),
        (product(384, "y = Identity(h)"), ROWS, "embedding"),
        (conv(5), IMAGES, "segmentation"),
    ],
)
def test_a_feed_with_no_rows_changes_neither_task_nor_agreement(model, rows, task):
    feeds = [{"x": part} for part in np.split(rows, 4)]
    converted = onnxq.convert(model, precision="int4_weight").model
    empty = {"x": rows[:0]}
    full, gapped = (
        onnxq.compare(model, converted, data=data).to_dict()
        for data in (feeds, [empty, *feeds[:2], empty, *feeds[2:]])
    )
    assert gapped["task"] == full["task"] == task
    assert gapped["agreement"] == full["agreement"]


@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_a_model_may_filter_out_every_row_of_a_feed(task):
    model = parsed(
        """g (float[N,64] x, bool[N] keep) => (float[M,10] y) {
            h = MatMul(x, w) y = Compress<axis=0>(h, keep)}""",
        w=random_weight(0, (64, 10)),
    )
    feeds = [{"x": x, "keep": np.full(16, i != 1)} for i, x in enumerate(np.split(ROWS, 4))]
    assert onnxq.compare(model, model, data=feeds, task=task).agreement == 100
