"""A broken result is set aside, and never takes the place of the output that was asked for."""

import json

import numpy as np
import onnx
import pytest
from fixtures.batch import Project
from fixtures.models import parsed, random_weight

import onnxq

BREAKING = {"precision": "int4_weight", "data": "x.npz"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The model is the small difference of two large products."""
    monkeypatch.chdir(tmp_path)
    large = 100 * random_weight(0, (64, 10))
    text = (
        "g (float[N,64] x) => (float[N,10] y) { h = MatMul(x, a) i = MatMul(x, b) y = Sub(h, i) }"
    )
    (tmp_path / "m").mkdir()
    onnx.save(parsed(text, a=large + 3 * random_weight(1, (64, 10)), b=large), "m/model.onnx")
    np.savez("x.npz", x=random_weight(2, (200, 64)))
    return tmp_path


@pytest.mark.parametrize(
    ("model", "output", "aside"),
    [("m/model.onnx", "o.onnx", "o.broken.onnx"), ("m", "o/", "o.broken")],
)
def test_the_command_fails_and_keeps_the_earlier_result(folder, onnxq_cli, model, output, aside):
    command = "convert", model, "-o", output, "--data", "x.npz", "--save-plan", "p.json", "--json"
    onnxq_cli(*command, "--precision", "fp32")
    earlier = {x: x.read_bytes() for x in folder.rglob("*.*")}
    done = onnxq_cli(*command, "--precision", "int4_weight", status=1)
    assert [json.loads(done.stdout)[key] for key in ("verdict", "output")] == ["broken", aside]
    assert {x: x.read_bytes() for x in earlier} == earlier
    assert onnxq.compare(model, aside, data="x.npz").verdict == "broken"
    assert "int4_weight" in (folder / "p.broken.json").read_text()
    onnxq_cli(*command, "--precision", "int4_weight", "--force")
    assert onnxq.compare(model, output, data="x.npz").verdict == "broken"


def test_save_raises_unless_forced(folder):
    result = onnxq.convert("m/model.onnx", **BREAKING)
    with pytest.raises(onnxq.OnnxqError, match=r"is broken.*a\.broken\.onnx"):
        result.save("a.onnx")
    result.save("b.onnx", force=True)
    onnxq.convert("m/model.onnx", **BREAKING, force=True).save("c.onnx")
    assert {x.name for x in folder.glob("*.onnx")} == {"a.broken.onnx", "b.onnx", "c.onnx"}


def test_setting_it_aside_costs_no_file(folder):
    (own := folder / "a.broken.onnx").write_text("own")
    with pytest.raises(onnxq.OnnxqError, match="Nor could it be set aside"):
        onnxq.convert("m/model.onnx", **BREAKING).save("a.onnx")
    assert own.read_text() == "own"


@pytest.mark.usefixtures("warm_start")
def test_a_job_fails_unless_forced(folder):
    (project := Project(folder)).write({"model": "m/model.onnx", "output": "o.onnx", **BREAKING})
    [job] = onnxq.batch(project.file).failed
    assert (job.verdict, job.output) == ("broken", str(folder / "o.broken.onnx"))
    assert not (folder / "o.onnx").exists()
    assert project.statuses(force=True) == {"o.onnx": "done"}
    assert project.statuses(force=True) == {"o.onnx": "cached"}
    assert project.statuses(dry_run=True) == {"o.onnx": "pending"}


@pytest.mark.usefixtures("warm_start")
@pytest.mark.parametrize(("model", "aside"), [("m/model.onnx", "o.broken.onnx"), ("m", "o.broken")])
def test_a_job_that_is_broken_on_eval_data_keeps_the_earlier_result(folder, model, aside):
    job, project = {"model": model, "output": "o", "eval_data": "x.npz"}, Project(folder)
    for samples in (8, 9):
        project.write(job | {"precision": "fp32", "samples": samples})
        assert project.statuses() == {"o": "done"}
    assert project.statuses() == {"o": "cached"}
    project.write(job | {"precision": "int4_weight"})
    [job] = onnxq.batch(project.file).failed
    assert (job.verdict, job.output) == ("broken", str(folder / aside))
    assert onnxq.compare(model, "o", data="x.npz").verdict == "good"
