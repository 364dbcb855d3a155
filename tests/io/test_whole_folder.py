"""An output folder appears whole or not at all, and costs the user no file."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from onnxq import OnnxqError
from onnxq.io import whole_folder
from onnxq.io.whole_folder import check_output_folder, replacing_folder

EARLIER = {"model.onnx": "old", "model.onnx_data": "old", "config.json": "old"}
LATER = {"encoder_model.onnx": "new", "config.json": "new"}


def fill(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def content(folder: Path) -> dict[str, str]:
    return {f.relative_to(folder).as_posix(): f.read_text() for f in folder.rglob("*.*")}


@pytest.fixture(params=["exchange", "two renames"])
def route(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(whole_folder, "_exchange", lambda *_: False)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("earlier", [{}, EARLIER])
def test_the_folder_is_replaced_and_nothing_else_is_left(tmp_path, earlier):
    output = fill(tmp_path / "deep" / "lm", earlier)
    with replacing_folder(output) as new:
        fill(new, LATER)
        assert content(output) == earlier
    assert content(output) == LATER
    assert list(output.parent.iterdir()) == [output]


def test_a_failure_leaves_the_earlier_folder(tmp_path):
    output = fill(tmp_path / "lm", EARLIER)
    with pytest.raises(KeyboardInterrupt), replacing_folder(output) as new:
        fill(new, LATER)
        raise KeyboardInterrupt
    assert content(output) == EARLIER
    assert list(tmp_path.iterdir()) == [output]


KILLED = """
import os, pathlib, signal, sys
from onnxq.io import whole_folder

rename = pathlib.Path.rename
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
whole_folder._exchange = lambda *_: False
pathlib.Path.rename = lambda *paths: (rename(*paths), die())
with whole_folder.replacing_folder(sys.argv[1]) as new:
    (new / "model.onnx").write_text("half")
    if sys.argv[2] == "writing":
        die()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("moment", ["writing", "between two renames"])
def test_the_next_run_clears_up_after_a_kill(tmp_path, moment):
    output = fill(tmp_path / "lm", EARLIER)
    run = subprocess.run([sys.executable, "-c", KILLED, output, moment], check=False)
    assert run.returncode == -signal.SIGKILL
    assert output.exists() == (moment == "writing")
    with replacing_folder(tmp_path / "other"):
        pass
    assert content(output) == EARLIER
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["lm", "other"]


def test_a_link_keeps_leading_to_the_folder(tmp_path):
    (link := tmp_path / "link").symlink_to(fill(tmp_path / "lm", EARLIER))
    with replacing_folder(link) as new:
        fill(new, LATER)
    assert link.is_symlink()
    assert content(tmp_path / "lm") == LATER


@pytest.mark.parametrize("name", ["notes.md", "resnet.onnx", "model.safetensors", "a/config.json"])
def test_a_file_that_is_not_the_models_is_never_lost(tmp_path, name):
    output = fill(tmp_path / "lm", EARLIER)
    with pytest.raises(OnnxqError, match=f"would lose {name}"), replacing_folder(output):
        fill(output, {name: "mine"})
    with pytest.raises(OnnxqError, match=f"would lose {name}"):
        check_output_folder(output)
    assert content(output) == EARLIER | {name: "mine"}


def test_a_copy_of_an_input_folder_can_be_written_again(tmp_path):
    files = {"README.md": "theirs", "phi.onnx": "graph"}
    source = fill(tmp_path / "source", files)
    output = fill(tmp_path / "lm", files | {"phi.onnx.data": "weights"})
    with replacing_folder(output, [source]) as new:
        fill(new, files)
    assert content(output) == files


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("source", "overlaps the input"),
        ("source/new/int4", "overlaps the input"),
        ("data", "overlaps the input"),
        ("source/config.json", "is a file"),
        (".", "current folder"),
        ("..", "current folder"),
        ("s3://bucket/lm", "is a URL"),
    ],
)
def test_refused_places(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(fill(tmp_path, {"source/config.json": "", "data/vocab.txt": ""}))
    with pytest.raises(OnnxqError, match=message):
        check_output_folder(output, ["source", "data/vocab.txt"])
