"""`onnxq.eval`, on models whose figures are known beforehand."""

import numpy as np
import pytest
from fixtures.models import linear, parsed, random_weight, save_split

import onnxq
from onnxq import OnnxqError

# The identity model ranks each row's label first, first, second, fifth and sixth.
SCORES = np.tile(np.arange(8, 0, -1, dtype=np.float32), (5, 1))
DATA = {"x": SCORES, "label": np.array([0, 0, 1, 4, 5])}
IDENTITY = linear(np.eye(8))


@pytest.fixture(autouse=True)
def two_milliseconds_a_run(monkeypatch):
    monkeypatch.setattr(
        "onnxq.analysis.speed.latency_ms", lambda sessions, _: [2.0] * len(sessions)
    )


@pytest.mark.parametrize(
    ("batch", "batch_size", "rows"), [("N", 1, 1), ("N", 2, 2), ("N", 64, 5), (4, 1, 4)]
)
def test_accuracy_does_not_depend_on_batches(batch, batch_size, rows):
    result = onnxq.eval(linear(np.eye(8), batch), data=DATA, batch_size=batch_size)
    (score,) = result.models
    assert (score.top1, score.top5, result.samples) == (40, 80, 5)
    assert (result.batch_size, score.throughput) == (rows, 500 * rows)


def test_agreement_and_sqnr_are_against_the_first_model():
    first, scaled, damped = onnxq.eval(
        [IDENTITY, linear(1.1 * np.eye(8)), linear(np.diag([0.1, *[1] * 7]))],
        data=np.eye(8)[:4] + 0.5,
    ).models
    assert (first.agreement, first.sqnr_db, first.top1) == (100, None, None)
    assert (scaled.agreement, scaled.sqnr_db) == (100, pytest.approx(20, abs=0.01))
    assert damped.agreement == 75


def test_every_model_sees_all_of_a_generator():
    feeds = ({"x": SCORES[:1], "label": index % 2} for index in range(600))
    result = onnxq.eval(IDENTITY, IDENTITY, data=feeds)
    assert (result.samples, [score.top1 for score in result.models]) == (600, [50, 50])


def test_samples_cuts_a_batch_short():
    result = onnxq.eval(IDENTITY, data=DATA, samples=3, batch_size=2)
    assert (result.samples, result.models[0].top1) == (3, pytest.approx(200 / 3))


def test_fixed_batch_of_one_model_binds_all():
    result = onnxq.eval(IDENTITY, linear(np.eye(8), 2), data=DATA)
    assert (result.batch_size, [score.top1 for score in result.models]) == (2, [40, 40])


def test_one_hot_labels():
    data = DATA | {"label": np.eye(8)[DATA["label"]]}
    assert onnxq.eval(IDENTITY, data=data).models[0].top1 == 40


def test_constant_output_wins_no_ties():
    (score,) = onnxq.eval(linear(np.zeros((8, 8))), data=DATA | {"label": [7] * 5}).models
    assert (score.top1, score.top5) == (0, 0)


def test_nan_is_wrong_and_reported(caplog):
    _, broken = onnxq.eval(IDENTITY, linear(np.full((8, 8), np.nan)), data=DATA).models
    assert (broken.top1, broken.top5, broken.sqnr_db) == (0, 0, -100)
    assert "model 2 gives NaN" in caplog.text


def test_model_that_is_no_classifier(caplog):
    model = parsed("g (float[N,8] x) => (float[N,1] y) { y = ReduceSum(x, k) }", k=np.array([1]))
    (score,) = onnxq.eval(model, data=DATA).models
    assert (score.top1, score.top5, score.agreement) == (None, None, None)
    assert "labels are unused" in caplog.text


def test_score_at_chance_doubts_the_labels(caplog):
    onnxq.eval(IDENTITY, data={"x": np.tile(SCORES, (4, 1)), "label": [3] * 20})
    assert "Check that the labels" in caplog.text


@pytest.mark.parametrize("classes", [32, 20_000])
def test_size_counts_external_data(tmp_path, classes):
    weight = random_weight(shape=(64, classes))
    path = save_split(linear(weight), tmp_path / "split.onnx")
    (score,) = onnxq.eval(path, data={"x": np.eye(64), "label": weight.argmax(1)}).models
    assert (score.path, score.top1) == (str(path), 100)
    assert score.size_bytes == path.stat().st_size + weight.nbytes


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "no model"),
        ([IDENTITY, linear(np.eye(4))], {}, r"inputs differ: model 2 takes 'x' \(float32 \[N,4\]"),
        ([IDENTITY], {"samples": 0}, "--samples"),
        ([IDENTITY], {"batch_size": 0}, "--batch-size"),
        ([IDENTITY], {"data": DATA | {"label": [1, 2, 3, 8, 4]}}, "Row 3.*label 8.*subtract 1"),
        ([IDENTITY], {"data": DATA | {"label": list("abcde")}}, "one class number a row"),
    ],
)
def test_refusal_names_the_cause(models, options, message):
    with pytest.raises(OnnxqError, match=message):
        onnxq.eval(*models, **{"data": DATA} | options)
