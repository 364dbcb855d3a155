import json

import numpy as np
import onnx
import pytest
from fixtures.models import joined, linear
from graphs.judging import normal_feeds, parsed, session, worst_sqnr

import onnxq
from onnxq import OnnxqError
from onnxq.analysis.figures import Limits
from onnxq.conversion.budgeting.budget import Budget
from onnxq.conversion.budgeting.ranking import noise_of_each
from onnxq.conversion.budgeting.search import fewest_that_pass
from onnxq.conversion.sampling import Sampler
from onnxq.data.config import DataConfig
from onnxq.data.source import DataSource
from onnxq.io.load import load_model
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.session import Runtime

# `faint` rounds worst of all, but hardly shows in the output; `loud` is the output.
rng = np.random.default_rng(0)
SPIKY = np.float32(rng.normal(size=(16, 16)) * np.geomspace(1, 100, 16)[:, None])
MODEL = parsed(
    """g (float[N,16] x) => (float[N,16] y) {
        scaled = Div(x, ramp)
        [faint] a = MatMul(scaled, spiky)
        [loud] b = MatMul(x, w)
        [middling] c = MatMul(x, v)
        small = Mul(a, thousandth)
        medium = Mul(c, tenth)
        y = Sum(small, b, medium)
    }""",
    spiky=SPIKY,
    ramp=np.geomspace(1, 100, 16, dtype=np.float32),
    w=(16, 16),
    v=(16, 16),
    thousandth=np.float32(1e-4),
    tenth=np.float32(0.1),
)
FEEDS = normal_feeds(24, x=(32, 16))
ROWS = np.concatenate([feed["x"] for feed in FEEDS])[:400]


def convert(data=FEEDS[:16], precision="int4_weight", **settings):
    return onnxq.convert(MODEL, precision=precision, data=data, gptq=False, **settings)


def wide(result):
    return [layer.name for layer in result.plan.layers.values() if layer.reason]


def labelled():
    return {"x": ROWS, "label": session(MODEL).run(None, {"x": ROWS})[0].argmax(1)}


@pytest.mark.parametrize(
    ("least_db", "expected"), [(10, []), (35, ["loud"]), (55, ["loud", "middling"])]
)
def test_the_layers_that_reach_the_output_are_widened_and_no_others(least_db, expected):
    result = convert(min_sqnr=least_db)
    assert wide(result) == expected
    assert worst_sqnr(MODEL, result.model, FEEDS[16:]) >= least_db
    assert (result.evidence.verified_on, result.evidence.sqnr_db >= least_db) == ("held-out", True)


@pytest.mark.parametrize("precision", ["int4_weight", "int8", "fp8"])
def test_keep_fp16_goes_by_the_output_too(precision):
    assert wide(convert(precision=precision, keep_fp16=1)) == ["loud"]
    assert wide(convert(precision=precision, keep_fp16=2)) == ["loud", "middling"]


@pytest.mark.parametrize(("precision", "least_db"), [("int8", 50), ("fp8", 40), ("bf16", 52)])
def test_other_formats_meet_a_budget_and_replay(precision, least_db):
    result = convert(precision=precision, min_sqnr=least_db)
    assert "loud" in wide(result) and "faint" not in wide(result)
    assert onnxq.convert(MODEL, plan=result.plan, data=FEEDS[:16]).model == result.model


@pytest.mark.parametrize("budget", [{"min_agreement": 97}, {"max_drop": 3}])
def test_budgets_on_the_answers(budget):
    assert convert(labelled(), samples=32).evidence.agreement < 97
    result = convert(labelled(), samples=32, **budget)
    assert "loud" in wide(result)
    assert result.evidence.agreement >= 97


def test_a_metric_function_sees_inputs_outputs_and_labels():
    def negated_error(runs):
        errors = [abs(outputs["y"] - labels).mean() for inputs, outputs, labels in runs if inputs]
        return -np.mean(errors)

    run = session(MODEL).run
    data = [feed | {"label": run(None, feed)[0]} for feed in FEEDS]
    result = convert(data, metric=negated_error, max_drop=0.03)
    assert wide(result) == ["loud"]
    assert 0 < result.to_dict()["budget"]["drop"] <= 0.03


def test_a_failed_confirmation_is_followed_by_one_on_other_samples():
    # `z` is zero in the samples of calibration and the search, so `second` looks harmless.
    model = parsed(
        """g (float[8,16] x, float[8,16] z) => (float[8,16] y) {
            [first] a = MatMul(x, w)\n [second] b = MatMul(z, v)\n y = Add(a, b) }""",
        w=np.eye(16, dtype=np.float32),
        v=(16, 16),
    )
    feeds = normal_feeds(8, x=(8, 16), z=(8, 16))
    data = [feed | {"z": feed["z"] * (index >= 4)} for index, feed in enumerate(feeds)]
    result = onnxq.convert(model, precision="int4_weight", data=iter(data), min_sqnr=40)
    assert (wide(result), result.budget.attempts) == (["second"], 2)


def test_widening_every_layer_is_no_conversion():
    with pytest.raises(VerificationError, match=r"2 of 3 layers in fp32. It takes --precision"):
        convert(min_sqnr=110)


def test_a_budget_out_of_reach_gives_status_1_the_best_figure_and_no_file(onnxq_cli, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", ROWS[:12])
    flags = ["--precision", "fp8", "--data", "x.npy", "--save-plan", "plan.json", "--json"]
    failed = onnxq_cli("convert", "m.onnx", *flags, "--min-sqnr", 120, status=1)
    assert "The best reached is" in failed.stderr and "dB, with 3 of 3 layers" in failed.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "x.npy"]
    met = json.loads(onnxq_cli("convert", "m.onnx", *flags, "--min-sqnr", 40).stdout)
    assert met["budget"]["widened"] == ["MatMul_1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_sqnr": 30, "data": None}, "needs real samples"),
        ({"min_sqnr": 30, "data": FEEDS[:2]}, "only 2 batches"),
        ({"min_sqnr": float("nan")}, "a number of decibels"),
        ({"min_agreement": 0.99}, "a percentage above 1"),
        ({"max_drop": 1}, "needs labels"),
        ({"metric": len}, "needs max_drop"),
        ({"metric": lambda runs: None, "max_drop": 1}, "returns one number"),
    ],
)
def test_a_budget_that_cannot_apply_is_refused(settings, message):
    with pytest.raises(OnnxqError, match=message):
        convert(**settings)


@pytest.mark.parametrize("total", [3, 20, 128, 160, 256])
def test_confirmation_shares_no_sample_with_calibration_or_the_search(total):
    data, model = (
        DataSource(DataConfig.of(data=np.arange(total))),
        load_model(linear(np.eye(1))).model,
    )
    samples, folds = Sampler(data, model, model, Runtime(), 128, None).take(Budget(Limits(30)))
    seen = {*joined([*samples.calibration, *samples.verification]).flat}
    fresh = [number for fold in folds for number in joined(fold).flat]
    assert len(folds) >= 2
    assert sorted([*seen, *fresh]) == list(range(total))


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_the_shortest_start_and_drops_what_its_last_makes_needless(seed):
    rng = np.random.default_rng(seed)
    gains = dict(enumerate(rng.exponential(size=30) ** 2))
    needed = rng.uniform(0, sum(gains.values()))
    last = int(np.searchsorted(np.cumsum([*gains.values()]), needed))
    count = next(n for n in range(30) if sum(gains[i] for i in range(n)) + gains[last] >= needed)
    chosen = fewest_that_pass(list(gains), lambda names: sum(gains[n] for n in names) >= needed)
    assert chosen == [*range(count), last]


def test_a_deep_model_is_ranked_with_a_fixed_number_of_probes():
    noises = dict.fromkeys(range(2000), 1.0) | {700: 5000.0, 1999: 900.0}
    probes = []
    found = noise_of_each(list(noises), lambda g: probes.append(g) or sum(noises[n] for n in g))
    assert found == noises
    assert len(probes) == 128
