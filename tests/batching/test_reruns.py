"""A second run redoes what has changed, and nothing else."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from fixtures.batch import Project
from fixtures.models import colour_classifier, linear, random_weight, save_colour, save_split

import onnxq
from onnxq.batching import records
from onnxq.batching.contents import fingerprint

HELPED_PASS = "import helper\ndef transform(graph):\n    graph.name = helper.NAME\n"
JOBS = {
    "plain": {"model": "a.onnx", "data": "calib.npz"},
    "split": {"model": "split/model.onnx"},
    "folder": {"model": "colours.onnx", "data": "images"},
    "table": {"model": "colours.onnx", "data": "table.csv"},
    "edited": {"model": "b.onnx", "pass": "edit.py", "save_plan": "plan.json"},
}


def write_jobs(project, **changes):
    jobs = (
        {**job, "output": f"out/{name}.onnx", **changes.get(name, {})} for name, job in JOBS.items()
    )
    project.write(*jobs, precision="int8_weight")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(folder := tmp_path_factory.mktemp("finished"))
    (folder / "split").mkdir()
    save_split(linear(random_weight()), folder / "split/model.onnx")
    onnx.save(colour_classifier(), folder / "colours.onnx")
    for name in ("images/0/a.png", "images/1/b.png", "listed.png"):
        save_colour(folder / name, 0)
    (folder / "table.csv").write_text("file,label\nlisted.png,0\n")
    (folder / "edit.py").write_text(HELPED_PASS)
    (folder / "helper.py").write_text("NAME = 'first'\n")
    write_jobs(project)
    assert set(project.statuses().values()) == {"done"}
    return folder


@pytest.fixture
def project(finished, tmp_path):
    """A copy, so its files are new by every sign but their content."""
    project = Project(tmp_path)
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    assert set(project.statuses().values()) == {"cached"}
    return project


def pending(project):
    statuses = project.statuses(dry_run=True)
    return {Path(name).stem for name, status in statuses.items() if status == "pending"}


def flip_last_bit(file):
    """Change the content, but neither the size nor the time."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("a.onnx", "plain"),
        ("calib.npz", "plain"),
        ("out/plain.onnx", "plain"),
        ("split/weights.bin", "split"),
        ("out/split.onnx.*.data", "split"),
        ("images/1/b.png", "folder"),
        ("table.csv", "table"),
        ("listed.png", "table"),
        ("edit.py", "edited"),
        ("helper.py", "edited"),
        ("plan.json", "edited"),
        ("jobs.work/records/plain-*", "plain"),
    ],
)
def test_a_changed_or_missing_file_redoes_its_job(project, name, job):
    [file] = project.folder.glob(name)
    flip_last_bit(file)
    assert pending(project) == {job}
    flip_last_bit(file)
    assert pending(project) == set()
    file.unlink()
    assert pending(project) == {job}


def test_a_listing_sees_through_links(tmp_path):
    for name in ("images/0/a.png", "store/b.png"):
        save_colour(tmp_path / name, 0)
    links = {"images/1": "../store", "store/loop": "../images", "images/0/later.png": "../../c.png"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    digests = [fingerprint(tmp_path / "images").digest for _ in range(2)]
    for name in ("store/c.png", "c.png"):
        save_colour(tmp_path / name, 1)
        digests.append(fingerprint(tmp_path / "images").digest)
    assert digests[0] == digests[1] and len({*digests, None}) == 4


@pytest.mark.parametrize("is_table", [False, True])
def test_no_output_replaces_a_jobs_external_data(project, is_table):
    weights = project.folder / "split/weights.bin"
    write_jobs(project, plain={} if is_table else {"output": "new/../split/weights.bin"})
    with pytest.raises(onnxq.OnnxqError, match="onnxq did not write the file that is there"):
        onnxq.batch(project.file, csv=weights if is_table else None)


def test_a_new_image_redoes_its_job(project):
    save_colour(project.folder / "images/1/c.png", 1)
    assert pending(project) == {"folder"}


def test_only_the_job_with_a_changed_option_is_redone(project):
    write_jobs(project, plain={"samples": 4}, split={"timeout": 60, "precision": "INT8-weight"})
    before = (project.folder / "out/plain.onnx").read_bytes()
    assert list(project.statuses().values()) == ["done", *["cached"] * 4]
    assert (project.folder / "out/plain.onnx").read_bytes() != before
    assert pending(project) == set()


def test_another_version_of_onnxq_redoes_everything(project, monkeypatch):
    monkeypatch.setattr(records, "toolchain", lambda: "9.9")
    assert pending(project) == set(JOBS)


def test_a_record_keeps_the_layout_of_version_1(project):
    [file] = project.folder.glob("jobs.work/records/plain-*.convert.json")
    record = json.loads(file.read_text())
    assert list(record) == ["version", "onnxq", "options", "files", "figures", "seconds"]
    assert record["version"] == 1
    looked_for = {"1_Pooling", "config.json"}
    assert record["files"].keys() == {"a.onnx", "calib.npz", "out/plain.onnx", *looked_for}


def test_a_run_with_nothing_to_do_imports_nothing_slow(project):
    script = (
        "import sys, onnxq.cli.main; assert not onnxq.batch('jobs.toml').failed\n"
        "print(sorted({'numpy', 'onnx', 'fsspec', 'PIL'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=project.folder, capture_output=True)
    assert done.stdout.strip() == b"[]", done.stderr
