"""A job is done again when a file that no option names has changed, come or gone."""

import json
import os
import shutil
import subprocess
import sys

import onnx
import pytest
from fixtures import generative as tiny
from fixtures.batch import Project, noted
from fixtures.models import colour_classifier, save_colour
from fixtures.sound import save_recognizer, saved, spoken

import onnxq
from onnxq.batching.contents import fingerprint
from onnxq.io.ledger import keeping_ledger
from onnxq.io.reads import note_hub_file

READING_PASS = """
import contextlib
def transform(graph):
    with contextlib.suppress(FileNotFoundError), open("name.txt") as file:
        graph.name = file.read()
    with open("runs.txt", "a") as file:
        file.write("run")
    open("runs.txt").close()
"""
JOBS = {
    "lm": {"model": "lm", "data": "text.txt", "samples": 4},
    "named": {"model": "lm/model.onnx", "data": "text.txt", "samples": 4, "tokenizer": "words"},
    "ctc": {"model": "ctc/onnx/m.onnx", "data": "clips"},
    "labelled": {"model": "colours.onnx", "eval_data": "val/images", "eval_samples": 2},
    "edited": {"model": "a.onnx", "pass": "edit.py"},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, warm_python):
    project = Project(folder := tmp_path_factory.mktemp("unnamed"))
    tiny.save_language_model(folder / "lm")
    tiny.save_text(folder / "text.txt", 16)
    (folder / "words").mkdir()
    shutil.copy(folder / "lm/tokenizer.json", folder / "words")
    save_recognizer(folder / "ctc/m.onnx")
    (folder / "ctc/onnx").mkdir()
    (folder / "ctc/m.onnx").rename(folder / "ctc/onnx/m.onnx")
    for number in range(4):
        saved(folder / f"clips/{number}.wav", spoken("AB BA"))
        save_colour(folder / f"val/images/{number}.png", 0)
    onnx.save(colour_classifier(), folder / "colours.onnx")
    (folder / "edit.py").write_text(READING_PASS)
    jobs = ({**job, "output": f"out/{name}"} for name, job in JOBS.items())
    project.write(*jobs, precision="fp16")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", warm_python)
        assert not onnxq.batch(project.file).failed
    return folder


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("lm/generation_config.json", {"lm", "named"}),
        ("lm/config.json", {"lm", "named"}),
        ("lm/chat_template.jinja", {"lm"}),
        ("lm/additional_chat_templates/tools.jinja", {"lm"}),
        ("lm/decoder_model_merged.onnx", {"lm"}),
        ("words/tokenizer.json", {"named"}),
        ("words/tokenizer_config.json", {"named"}),
        ("ctc/preprocessor_config.json", {"ctc"}),
        ("ctc/onnx/preprocessor_config.json", {"ctc"}),
        ("ctc/vocab.json", {"ctc"}),
        ("clips/2.wav", {"ctc"}),
        ("val/labels/0.txt", {"labelled"}),
        ("name.txt", {"edited"}),
        ("out/lm/config.json", {"lm"}),
        ("lm/README.md", set()),
        ("out/lm/README.md", set()),
        ("words/model.fp16.onnx", set()),
        ("runs.txt", set()),
    ],
)
def test_a_file_that_is_added_or_edited_redoes_the_jobs_that_read_it(
    finished, tmp_path, name, jobs
):
    project = Project(tmp_path)
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("ab") as file:
        file.write(b" ")
    statuses = project.statuses(dry_run=True)
    assert {key[4:] for key, status in statuses.items() if status != "cached"} == jobs


def test_another_kind_of_cpu_redoes_everything(finished):
    command = [sys.executable, "-m", "onnxq", "batch", "jobs.toml", "--dry-run", "--json"]
    for mask, status in (({}, "cached"), ({"NPY_DISABLE_CPU_FEATURES": "AVX512_SPR"}, "pending")):
        printed = subprocess.check_output(command, cwd=finished, env=os.environ | mask)
        assert {job["status"] for job in json.loads(printed)["jobs"]} == {status}


def test_a_hub_model_is_known_by_the_commit_that_would_load(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with noted() as places, keeping_ledger():
        note_hub_file("owner/net", "config.json")
    assert fingerprint(*places).digest is None
    for commit in ("a" * 40, "b" * 40):
        for name, text in (("refs/main", commit), (f"snapshots/{commit}/config.json", "{}")):
            (file := tmp_path / "models--owner--net" / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_text(text)
        assert fingerprint(*places).digest == commit
