"""Labels that the original does not fit cannot pass a damaged model."""

from collections import Counter

import numpy as np
import onnx
import pytest
from fixtures.models import linear, random_weight

import onnxq
from onnxq.tasks.label_fit import doubt_about_classes

WEIGHT = random_weight(shape=(64, 10))
ROWS = np.random.default_rng(1).standard_normal((300, 64), np.float32)
PICKS = (ROWS @ WEIGHT).argmax(1)
MISFITS = {
    "Subtract 1": np.minimum(PICKS + 1, 9),
    "Add 1": np.maximum(PICKS - 1, 0),
    "another order": np.array([0, 1, 2, 3, 4, 5, 6, 9, 7, 8])[PICKS],
    "guessing gets": np.roll(PICKS, 1),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_budget_refuses_them_with_the_cause(cause):
    data = {"x": ROWS, "label": MISFITS[cause]}
    with pytest.raises(onnxq.OnnxqError, match=f"--max-drop cannot be checked.*{cause}"):
        onnxq.convert(linear(WEIGHT), precision="int8", data=data, samples=32, max_drop=50)


def test_where_the_model_may_only_be_weak_each_changed_answer_counts_as_lost(caplog):
    # A rare class, with many false alarms: the hits are hardly above a guess's.
    weight = WEIGHT[:, :2]
    towards = weight[:, 1] - weight[:, 0]
    rows = ROWS - 0.7 * towards / np.linalg.norm(towards)
    margins = rows @ towards
    data = {"x": rows, "label": (margins > np.quantile(margins, 0.99)).astype(int)}
    options = {"precision": "int4_weight", "task": "classification", "samples": 32}
    result = onnxq.convert(linear(weight), data=data, max_drop=50, **options)
    assert 0 < result.budget.drop == pytest.approx(100 - result.evidence.agreement)
    assert "counts as lost" in caplog.text


def test_samples_of_one_class_are_no_cause_for_doubt():
    assert not doubt_about_classes(Counter({(0, 0): 110, (0, 1): 18}))
    assert "guessing" in doubt_about_classes(Counter({(0, 0): 66, (0, 1): 62}))


def test_your_own_metric_reads_labels_in_its_own_way():
    def hits(runs):
        return np.mean([np.mean(x["y"].argmax(1) + 1 == labels) for _, x, labels in runs])

    options = {"precision": "fp16", "samples": 32, "metric": hits, "max_drop": 0.1}
    assert onnxq.convert(linear(WEIGHT), data={"x": ROWS, "label": PICKS + 1}, **options).budget


def test_a_gate_on_the_drop_passes_only_what_any_labels_would(project):
    onnx.save(linear(WEIGHT), project.folder / "m.onnx")
    np.savez(project.folder / "val.npz", x=ROWS, label=MISFITS["Add 1"])
    project.write({"precision": "int4_weight"}, model="m.onnx", eval_data="val.npz")
    [job] = onnxq.batch(project.file, set={"fail_over_drop": 3}).jobs
    assert job.original_top1 - job.top1 < 3 < 100 - job.agreement
    assert job.status == "failed" and "off by one" in job.error
    for limit, status in ((3, "failed"), (101 - job.agreement, "cached")):
        assert project.statuses(set={"fail_over_drop": limit}) == {"m.int4_weight.onnx": status}


def test_rare_tags_in_another_order_show_beside_a_common_one():
    assert "1 is its class 2" in doubt_about_classes(Counter({(0, 0): 950, (1, 2): 30, (2, 1): 20}))
    assert not doubt_about_classes(Counter({(0, 0): 950, (1, 1): 30, (2, 0): 20}))


def test_a_class_that_is_missing_among_many_shows():
    meetings = Counter({(x, x + (x >= 80)): 1 for x in range(100)})
    assert "those from 80 on are off by one. Add 1" in doubt_about_classes(meetings)


def doubted(classes, rows, accuracy, rarity=0.0):
    """Return how often the labels of a model that is otherwise guessing are doubted."""
    rng, count = np.random.default_rng(0), 0
    odds = np.arange(1.0, classes + 1) ** -rarity
    for _ in range(100):
        labels, guesses = rng.choice(classes, (2, rows), p=odds / odds.sum())
        picks = np.where(rng.random(rows) < accuracy, labels, guesses)
        pairs = zip(labels.tolist(), picks.tolist(), strict=True)
        count += bool(doubt_about_classes(Counter(pairs)))
    return count


@pytest.mark.parametrize(("classes", "rarity"), [(2, 0), (2, 6), (10, 0), (10, 2), (1000, 0)])
@pytest.mark.parametrize("rows", [32, 128])
def test_a_fair_model_is_seldom_doubted(classes, rows, rarity):
    assert doubted(classes, rows, 0.7, rarity) <= 2


@pytest.mark.parametrize(("classes", "rarity"), [(2, 0), (2, 2), (10, 0), (10, 2), (1000, 0)])
def test_a_guess_is_nearly_always_doubted(classes, rarity):
    assert doubted(classes, 128, 0, rarity) >= 95
