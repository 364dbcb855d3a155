"""Calibration sees the data that the model will, or the user is told that it does not."""

import json

import numpy as np
import pytest
from fixtures.digits import sqnr_db
from fixtures.models import linear, parsed, random_weight
from graphs.judging import session
from onnx import numpy_helper

import onnxq
from onnxq.data.draw import Draw

W, V = random_weight(0, (8, 8)), random_weight(1, (8, 8))
NOISE = random_weight(2, (400, 8))
SORTED = NOISE * np.repeat(np.float32([1, 5, 20, 60]), 100)[:, None]


def convert(model, data, **options):
    return onnxq.convert(model, data=data, **{"precision": "int8", "samples": 16} | options)


def warning(result, words):
    return next((text for text in result.warnings if words in text), None)


def range_of(result, name):
    return 255 * result.plan.activations[name].scale


@pytest.mark.parametrize("data", [SORTED, [{"x": SORTED[:120] * np.arange(120)[:, None] ** 2}]])
def test_data_sorted_by_class_gives_a_model_for_every_class(data):
    rows = data if isinstance(data, np.ndarray) else np.float32(data[0]["x"])
    result = convert(linear(W), data, samples=64)
    fresh = rows[-20:, ::-1].copy()
    assert sqnr_db(fresh @ W, session(result.model).run(None, {"x": fresh})[0]) > 20


def test_a_plan_replays_on_its_own_samples_although_the_data_has_grown():
    first = convert(linear(W), SORTED)
    assert first.plan.settings["drawn_from"] == 400
    again = convert(linear(W), np.concatenate([SORTED, NOISE]), plan=first.plan)
    assert (again.model, again.evidence.sqnr_db) == (first.model, first.evidence.sqnr_db)


def test_a_plan_that_records_no_draw_replays_on_the_first_samples(tmp_path):
    first = convert(linear(W), iter(SORTED[:, None]), save_plan=tmp_path / "plan.json")
    settings = json.loads((tmp_path / "plan.json").read_text())["settings"]
    assert settings.keys().isdisjoint({"drawn_from", "carried"})
    again = convert(linear(W), SORTED, plan=tmp_path / "plan.json")
    assert (again.model, again.evidence.sqnr_db) == (first.model, first.evidence.sqnr_db)


def integrator(after="state_out"):
    return parsed(
        f"""g (float[N,8] x, float[N,8] state) => (float[N,8] y, float[N,8] {after}) {{
            step = MatMul(x, w)\n {after} = Add(state, step)\n y = MatMul({after}, v) }}""",
        w=W,
        v=V,
    )


STEPS = 1 + 0.1 * NOISE[:100]
DRAWN = list(Draw().order(100))
STATES = np.cumsum(STEPS @ W, 0)


@pytest.mark.parametrize(
    "data",
    [
        STEPS,
        {"x": STEPS, "state": 0 * STEPS},
        {"x": STEPS, "state": 0 * STEPS[:1]},
        [{"x": row} for row in STEPS[:, None]],
    ],
    ids=["left out", "zeros", "one for all", "feeds"],
)
def test_a_state_is_carried_through_the_stream_in_order(data):
    result = convert(integrator(), data, range_search=False, equalization=False, smoothing=False)
    assert range_of(result, "state_out") == pytest.approx(np.ptp(STATES[DRAWN[:16]]), rel=0.02)
    assert "'state' from 'state_out'" in warning(result, "carried")
    run, state, states = session(result.model).run, 0 * STATES[:1], []
    for row in STEPS[:, None]:  # The converted model is scored on the state that it makes itself.
        states.append(state := run(["state_out"], {"x": row, "state": state})[0])
    [reported] = (x["sqnr_db"] for x in result.evidence.outputs if x["name"] == "state_out")
    held_out, states = DRAWN[16:48], np.concatenate(states)
    assert reported == pytest.approx(sqnr_db(STATES[held_out], states[held_out]), abs=0.01)
    again = convert(integrator(), data, plan=result.plan)
    assert (again.model, again.evidence.sqnr_db) == (result.model, result.evidence.sqnr_db)


def test_compare_and_eval_carry_a_state_that_is_left_out(monkeypatch):
    monkeypatch.setattr("onnxq.analysis.speed.latency_ms", lambda sessions, _: [1] * len(sessions))
    other = integrator()
    other.graph.initializer[0].CopyFrom(numpy_helper.from_array(W + 0.01, "w"))
    states = np.cumsum(STEPS @ (W + 0.01), 0)
    expected = min(sqnr_db(STATES, states), sqnr_db(STATES @ V, states @ V))
    compared = onnxq.compare(integrator(), other, data=STEPS, samples=100)
    scored = onnxq.eval(integrator(), other, data=STEPS, batch_size=8).models[1]
    assert [compared.sqnr_db, scored.sqnr_db] == pytest.approx([expected] * 2, abs=0.01)


def test_a_budget_holds_on_a_stream_from_a_generator():
    result = convert(integrator(), iter(STEPS[:, None]), precision="int4_weight", min_sqnr=5)
    assert result.plan.settings["carried"] == ["state"] and result.evidence.samples == 42


def test_states_that_the_data_gives_are_kept_and_drawn_from():
    result = convert(integrator(), {"x": STEPS, "state": 1000 * NOISE[:100]})
    assert result.plan.settings["drawn_from"] == 100
    assert not warning(result, "state")


def test_a_plan_from_before_states_were_carried_replays_on_its_zeros():
    data = {"x": STEPS, "state": 0 * STEPS}
    plan = convert(integrator(), data).plan
    del plan.settings["carried"]
    assert not warning(convert(integrator(), data, plan=plan), "carried")


def test_compare_carries_a_state_that_is_always_zero():
    other = integrator("total")
    other.graph.initializer[0].CopyFrom(numpy_helper.from_array(W + 0.01, "w"))
    zeros, left_out = (
        onnxq.compare(integrator("total"), other, data=data, samples=100).sqnr_db
        for data in ({"x": STEPS, "state": 0 * STEPS}, STEPS)
    )
    assert zeros == left_out


def test_a_stream_starts_again_where_its_counter_passes_the_last_position():
    model = parsed(
        """g (float[1,8] x, int64[1] a) => (float[1,8] y, int64[1] b) {
            p = Gather(table, a)  s = Add(x, p)  y = MatMul(s, w)  b = Add(a, one) }""",
        table=NOISE[:10],
        w=W,
        one=np.array([1]),
    )
    result = convert(model, NOISE[:100])
    assert result.plan.settings["carried"] == ["a"] and result.evidence.verdict == "good"


def sequences(batch="N"):
    return parsed(
        f"""g (float[{batch},T,8] x) => (float[{batch},T,8] y) {{
            h = MatMul(x, w)\n biased = Add(h, b)\n bounded = Tanh(biased)
            y = MatMul(bounded, v) }}""",
        w=W,
        v=V,
        b=W[0],
    )


CLIPS = NOISE.reshape(40, 10, 8)


LOUD = CLIPS * np.where(np.arange(40) == 17, 300, 1).astype(np.float32)[:, None, None]


@pytest.mark.parametrize(
    ("batch", "data"),
    [("N", LOUD), ("N", np.split(LOUD, 10)), (4, LOUD), ("N", [LOUD[17], *CLIPS[:9, :5]])],
    ids=["one at a time", "in batches", "fixed batch", "of other lengths"],
)
def test_a_loud_neighbour_is_found(batch, data):
    assert spared(convert(sequences(batch), data))


def spared(result):
    return [name for name, x in result.plan.layers.items() if "a loud sample" in x.reason]


def test_a_quiet_sample_keeps_its_answer_beside_a_loud_one():
    def quiet_db(result):
        want, got = (
            session(x).run(None, {"x": LOUD[16:18]})[0] for x in (sequences(), result.model)
        )
        return sqnr_db(want[0], got[0])

    unwarned, mended = (convert(sequences(), data) for data in (CLIPS, LOUD))
    assert quiet_db(unwarned) < 15 and quiet_db(mended) > 30 and mended.plan.integer_layers


@pytest.mark.parametrize(("batch", "data"), [("N", CLIPS), (1, LOUD)])
def test_like_samples_or_a_batch_of_one_have_no_loud_neighbour(batch, data):
    assert not spared(convert(sequences(batch), data))
