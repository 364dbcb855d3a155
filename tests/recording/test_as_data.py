"""A recording as `--data`, for a file and for a folder of graphs."""

import json
import shutil

import numpy as np
import onnx
import pytest
from fixtures.models import linear, random_weight, save_split
from fixtures.recording import numbers_in, recorded, save_cell, save_linear

import onnxq
from onnxq import OnnxqError
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.pipeline import Pipeline
from onnxq.io.ledger import Ledger, keeping_ledger

INDEX = "onnxq-recording.json"
PROGRAM = """
import onnx

def feed(model, numbers, change=lambda x: x):
    session = ort.InferenceSession(model)
    for number in numbers:
        session.run(None, {"x": change(row(number))})

def with_outlier(x):
    x[0, 1] = 1e4
    return x

feed("models/a.onnx", 3 * list(range(200)))
feed("models/b.onnx", range(1000, 1200))
feed("models/first/model.onnx", range(2000, 2200))
feed("models/second/model.onnx", range(3000, 3200))
feed(onnx.load("loaded/model.onnx").SerializeToString(), [4000])
feed("rough/c.onnx", range(60), with_outlier)
feed("sizes.onnx", range(6), lambda x: x[:, : 8 + 8 * (x[0, 0] * 2**20 % 2 == 1)])

for name in ("cell.onnx", "reset.onnx"):
    session, total = ort.InferenceSession(name), np.zeros((1, 32), "float32")
    for number in range(300):
        made = session.run(None, {"x": np.abs(row(number)), "total": total})[1]
        total = made if name == "cell.onnx" else total
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    root = tmp_path_factory.mktemp("app")
    for seed, name in enumerate(["models/a.onnx", "models/b.onnx", "models/unused.onnx"]):
        save_linear(root / name, seed)
    for seed, name in enumerate(["models/first", "models/second", "loaded"], 3):
        (root / name).mkdir()
        save_split(linear(random_weight(seed)), root / name / "model.onnx")
    shutil.copy(root / "models/first/model.onnx", root / "models/first/twin.onnx")
    twin = onnx.load(root / "models/first/twin.onnx", load_external_data=False)
    twin.doc_string = "It shares the weights."
    onnx.save(twin, root / "models/first/twin.onnx")
    (root / "models/first/words.txt").write_text("a\nb\n")
    (root / "rough").mkdir()
    weight = random_weight(9)
    weight[1] = 0
    onnx.save(linear(weight), root / "rough/c.onnx")
    shutil.copy(root / "models/b.onnx", root / "rough/b.onnx")
    free = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,L] x) => (float[1,L] y) { y = Neg(x) }'
    )
    onnx.save(free, root / "sizes.onnx")
    reset = onnx.load(save_cell(root / "cell.onnx"))
    reset.doc_string = "Its program never passes the state on."
    onnx.save(reset, root / "reset.onnx")
    recorded(root, PROGRAM)
    return root


def samples_of(model, data, **options):
    pipeline = Pipeline(model, ConvertConfig.of(precision="int8", data=data, **options))
    return pipeline.sampler.take(None)[0]


def test_a_model_is_known_by_its_content(app, tmp_path):
    feeds, copy = app / "feeds", shutil.copy(app / "models/b.onnx", tmp_path / "a.onnx")
    assert numbers_in(feeds, copy) == numbers_in(feeds, onnx.load(copy)) == [*range(1000, 1200)]
    assert numbers_in(feeds, app / "models/a.onnx") == [*range(200)]
    assert numbers_in(feeds, app / "loaded/model.onnx") == [4000]


def test_external_weights_tell_equal_graphs_apart(app, tmp_path):
    first, second = app / "models/first/model.onnx", app / "models/second/model.onnx"
    assert first.read_bytes() == second.read_bytes()
    assert numbers_in(app / "feeds", first)[0] == 2000
    moved = shutil.copytree(second.parent, tmp_path / "moved") / "model.onnx"
    assert numbers_in(app / "feeds", moved.rename(moved.with_name("other.onnx")))[0] == 3000
    third = save_split(linear(random_weight(8)), tmp_path / "model.onnx")
    with pytest.raises(OnnxqError, match="has no feeds for"):
        numbers_in(app / "feeds", third)


def test_a_model_that_did_not_run_is_told_what_did(app):
    held = r"no feeds for .*unused\.onnx\. It holds: .*200 feeds of a\.onnx.* record the program"
    with pytest.raises(OnnxqError, match=held):
        onnxq.convert(app / "models/unused.onnx", data=app / "feeds")


def test_calibration_and_verdict_share_no_feed_that_was_repeated(app):
    samples = samples_of(app / "models/a.onnx", app / "feeds")
    parts = [samples.calibration, samples.verification, samples.spare, *samples.further]
    feeds = [batch.feed["x"].tobytes() for part in parts for batch in part]
    assert len(feeds) == len(set(feeds)) == 200


def test_shape_takes_the_feeds_of_its_size(app):
    samples = samples_of(app / "sizes.onnx", app / "feeds", shape="x=1,16")
    batches = [*samples.calibration, *samples.verification]
    assert [batch.feed["x"].shape for batch in batches] == 3 * [(1, 16)]


def test_compare_eval_and_a_replay_take_the_originals_feeds(app, tmp_path):
    model, small, data = app / "models/a.onnx", tmp_path / "small.onnx", app / "feeds"
    result = onnxq.convert(model, precision="int8", data=data)
    assert (result.evidence.verdict, result.evidence.verified_on) == ("good", "held-out")
    result.save(small)
    assert onnxq.convert(model, plan=result.plan, data=data).model == result.model
    assert onnxq.compare(model, small, data=data).verdict == "good"
    evaluation = onnxq.eval(model, small, data=data)
    assert (evaluation.samples, evaluation.models[1].verdict) == (200, "good")


def test_errors_add_up_only_where_the_program_carried_the_state(app, tmp_path, caplog):
    errors = {}
    for name in ("cell", "reset"):
        model, data = app / f"{name}.onnx", app / "feeds"
        verification = samples_of(model, data).verification
        assert any(batch.carries and batch.lead_in for batch in verification) == (name == "cell")
        result = onnxq.convert(model, precision="int8_weight", data=data, force=True)
        result.save(small := tmp_path / f"{name}.onnx")
        evaluated = onnxq.eval(model, small, data=data).models[1]
        compared = onnxq.compare(model, small, data=data, samples=300)
        errors[name] = [x.sqnr_db for x in (result.evidence, evaluated, compared)]
    # On the original's states, the sum would hide each step's error by 40 dB more.
    assert np.ptp([*errors.values()]) < 15
    assert "If the samples are no stream" not in caplog.text


def test_a_batch_learns_of_every_file_that_was_read(app):
    with keeping_ledger(Ledger((read := []).append)):
        numbers_in(app / "feeds", app / "models/a.onnx")
    assert {app / "feeds", app / "feeds" / INDEX, app / "feeds/feeds-1.bin"} <= set(read)


def test_a_batch_converts_again_once_the_recording_has_changed(project):
    program = 'for n in range({}):\n  ort.InferenceSession("a.onnx").run(None, {{"x": row(n)}})'
    recorded(project.folder, program.format(20))
    project.write({"model": "a.onnx", "data": "feeds", "precision": "int8", "output": "out.onnx"})
    first, again = project.statuses(), project.statuses()
    recorded(project.folder, program.format(21))
    assert project.statuses() == first != again


def test_a_recording_and_a_model_at_urls(app, http):
    shutil.copytree(app / "feeds", http.folder / "feeds")
    shutil.copy(app / "models/b.onnx", http.folder)
    assert numbers_in(f"{http.address}/feeds/", f"{http.address}/b.onnx")[0] == 1000


@pytest.mark.hub
def test_finetune_trains_on_a_recording(app):
    result = onnxq.finetune(app / "models/a.onnx", precision="int8", data=app / "feeds", steps=2)
    assert result.evidence.sqnr_db > 25


def edited(change):
    def edit(content):
        change(index := json.loads(content))
        return json.dumps(index).encode()

    return edit


def first_input(**fields):
    return edited(lambda x: x["models"][1]["feeds"][0]["inputs"]["x"].update(fields))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        (INDEX, edited(lambda x: x.update(version=2)), "version 2, and this onnxq reads .* 1"),
        (INDEX, lambda content: content[:-9], "truncated or was edited"),
        (INDEX, lambda _: b"[]", "truncated or was edited"),
        (INDEX, edited(lambda x: x["models"][0].pop("feeds")), r"at models\.0\.feeds"),
        (INDEX, first_input(size=2**60), "feed 1 is truncated .* past the end"),
        (INDEX, first_input(shapes=[[2**40, 64]]), "has 64 values, and its shape takes"),
        (INDEX, first_input(dtype="object"), "feed 1 is truncated or was edited"),
        (INDEX, first_input(dtype="string"), "feed 1 is truncated or was edited"),
        ("feeds-1.bin", lambda content: content[:-1], "feed 200 is truncated"),
        ("feeds-1.bin", lambda content: b"?" + content[1:], "feed 1 .* checksum"),
    ],
)
def test_a_damaged_recording_is_refused(name, edit, message, app, tmp_path):
    file = shutil.copytree(app / "feeds", tmp_path / "feeds") / name
    file.write_bytes(edit(file.read_bytes()))
    with pytest.raises(OnnxqError, match=message):
        numbers_in(file.parent, app / "models/a.onnx")


def test_a_folder_converts_from_one_recording(app, tmp_path, onnxq_cli):
    models, small = shutil.copytree(app / "models", tmp_path / "models"), tmp_path / "small"
    shutil.copytree(app / "feeds", models / "feeds")
    flags = "--precision", "int8", "--data", "models/feeds", "--save-plan", "plan.json"
    done = onnxq_cli("convert", "models", "-o", "small", *flags)
    assert "Verdict   good: in " in done.stdout
    assert "unused.onnx: copied, as it has no recorded feeds" in done.stdout
    assert "no client reads them: feeds/" in done.stdout
    for name in ("unused.onnx", "first/words.txt", "first/twin.onnx", "first/weights.bin"):
        assert (small / name).read_bytes() == (models / name).read_bytes()
    for name in ("a.onnx", "b.onnx", "first/model.onnx", "second/model.onnx"):
        assert 25 < onnxq.compare(models / name, small / name, data=app / "feeds").sqnr_db < 60
    assert not (small / "feeds").exists()
    assert len([*tmp_path.glob("plan*.json")]) == 4


def test_a_folders_verdict_is_its_worst_graphs(app, tmp_path):
    options = {"precision": "int8", "activations": "static", "range_search": False}
    steps = dict.fromkeys(("equalization", "smoothing", "centering"), False)
    result = onnxq.convert(app / "rough", data=app / "feeds", **options, **steps)
    facts = result.to_dict()
    assert [x["verdict"] for x in facts["graphs"].values()] == ["good", "broken"]
    assert facts["finding"].startswith("in c.onnx, ")
    with pytest.raises(OnnxqError, match="is broken"):
        result.save(tmp_path / "small")
    assert [x.name for x in tmp_path.iterdir()] == ["small.broken"]


def test_a_folder_of_which_no_graph_ran(app, tmp_path):
    save_linear(tmp_path / "other.onnx", seed=20)
    with pytest.raises(OnnxqError, match=r"no feeds for any \.onnx file in .* It holds"):
        onnxq.convert(tmp_path, data=app / "feeds")
