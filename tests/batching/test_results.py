"""What a batch writes and reports."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, pixels, run
from fixtures.models import random_weight

import onnxq
from onnxq.batching.gates import missed_gates
from onnxq.batching.result import JobResult


def test_a_job_exports_converts_and_evaluates(project, onnxq_cli):
    from sklearn.datasets import load_digits

    folder, labels = project.folder, load_digits().target[300:400]
    shutil.copy(DIGITS.with_name("digits_float.onnx"), folder / "float.onnx")
    np.savez(folder / "calib.npz", input=pixels()[:48])
    labels[:20] = 0  # Wrong ones, so that top-1 differs from agreement.
    np.savez(folder / "test.npz", input=pixels()[300:], label=labels)
    project.write(
        {"precision": "int8", "fail_over_drop": 2, "save_plan": "plan.json"},
        {"precision": "int4_weight", "fail_under_sqnr": 90},
        source="float.onnx",
        mean=0.3,
        std=0.38,
        samples=16,
        data="calib.npz",
        eval_data="test.npz",
    )
    done = onnxq_cli("batch", "jobs.toml", "--json", "--csv", "results.csv", status=1)
    good, poor = json.loads(done.stdout)["jobs"]

    answers = run(onnx.load(folder / "float.int8.onnx"), pixels()[300:]).argmax(1)
    assert good["top1"] == pytest.approx(100 * np.mean(answers == labels))
    assert 60 < good["original_top1"] < 90
    assert good["size_bytes"] == (folder / "float.int8.onnx").stat().st_size
    assert (good["status"], good["samples"], good["verified_on"]) == ("done", 100, "eval_data")
    assert poor["status"] == "failed" and "fail_under_sqnr is 90" in poor["error"]
    assert (folder / "plan.json").exists()
    assert "export {" in (folder / good["log"]).read_text()
    assert "export: nothing has changed" in (folder / poor["log"]).read_text()
    with (folder / "results.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    assert [float(row["sqnr_db"]) for row in rows] == [good["sqnr_db"], poor["sqnr_db"]]

    # A gate is judged anew without any work.
    shown = onnxq_cli("batch", "jobs.toml", "--set", "fail_under_sqnr=10").stdout
    assert f"{good['original_top1']:.1f}% -> {good['top1']:.1f}%" in shown
    assert f"{poor['sqnr_db']:.1f} dB" in shown and "2 jobs: 2 cached" in shown

    written = (folder / "float.int8.onnx").stat()
    again = onnxq.batch(project.file, set={"eval_samples": 20, "fail_under_sqnr": None})
    assert [(job.status, job.samples) for job in again.jobs] == [("done", 20)] * 2
    assert (folder / "float.int8.onnx").stat().st_ino == written.st_ino


def test_the_warnings_of_an_evaluation_are_kept(project):
    np.savez(project.folder / "test.npz", x=random_weight(5, (40, 64)), label=np.full(40, 3))
    project.write({"model": "a.onnx", "precision": "fp32", "eval_data": "test.npz"})
    for _ in ("done", "cached"):
        [job] = onnxq.batch(project.file).jobs
        assert any("Check that the labels" in warning for warning in job.warnings)


def test_names_stay_text(project, onnxq_cli):
    name = "=cmd() [red]\x1b[2J.onnx"
    (project.folder / name).write_text("not a model")
    project.write({"model": name, "precision": "fp16"})
    done = onnxq_cli("batch", "jobs.toml", "--csv", "results.csv", status=1)
    assert "=cmd() [red]\\x1b[2J.fp16.onnx  failed" in done.stdout
    with (project.folder / "results.csv").open(newline="") as table:
        [row] = csv.DictReader(table)
    assert row["model"] == "'=cmd() [red]\\x1b[2J.onnx"
    assert "\x1b" not in done.stdout + done.stderr + (project.folder / row["log"]).read_text()


BARE = JobResult("a.int8.onnx", "done", "a.onnx")
FIGURES = replace(BARE, top1=70.1, original_top1=70.4, agreement=98.0, sqnr_db=25.0)


@pytest.mark.parametrize(
    ("gate", "met", "missed"),
    [
        ("fail_under_top1", 70.1, 70.2),
        ("fail_under_agreement", 98, 98.5),
        ("fail_under_sqnr", 25, 26),
        ("fail_over_drop", 0.3, 0.2),
    ],
)
def test_a_gate_holds_up_to_its_limit(gate, met, missed):
    assert missed_gates({gate: met}, FIGURES) is None
    assert f"{gate} is {missed}" in missed_gates({gate: missed}, FIGURES)


def test_a_gate_without_its_figure_fails_but_an_exact_model_passes():
    assert "labels" in missed_gates({"fail_over_drop": 1}, BARE)
    assert missed_gates({"fail_under_sqnr": 99}, BARE) is None


def test_a_broken_model_fails_any_gate_and_a_drop_is_in_the_tasks_own_metric():
    broken = replace(FIGURES, verdict="broken", finding="0% of 9 boxes agree")
    assert missed_gates({"force": True}, broken) is None
    assert "is broken" in missed_gates({}, broken)
    assert "broken: 0% of 9 boxes" in missed_gates({"fail_under_sqnr": 1}, broken)
    detector = replace(BARE, map=30.0, original_map=33.0)
    assert "fell by 3.00" in missed_gates({"fail_over_drop": 2}, detector)
