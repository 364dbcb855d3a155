"""An output folder appears whole or not at all, and costs the user no file."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from onnxq import OnnxqError
from onnxq.io import whole_folder
from onnxq.io.ledger import keeping_ledger
from onnxq.io.manifest import MANIFEST
from onnxq.io.reads import note_read
from onnxq.io.whole_folder import OutputFolder

EARLIER = {"model.onnx": "old", "model.onnx_data": "old", "config.json": "old"}
LATER = {"encoder_model.onnx": "new", "config.json": "new"}


def fill(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def content(folder: Path) -> dict[str, str]:
    files = (file for file in folder.rglob("*.*") if file.is_file() and file.name != MANIFEST)
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def replacing_folder(name, command="convert", **options):
    return OutputFolder(name, command, **options).replacing()


def written(folder, files, command="convert"):
    with replacing_folder(folder, command) as new:
        fill(new, files)
    return folder


@pytest.fixture(params=["exchange", "two renames"])
def route(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(whole_folder, "_exchange", lambda *_: False)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("earlier", [{}, EARLIER])
def test_the_folder_is_replaced_and_nothing_else_is_left(tmp_path, earlier):
    output = written(tmp_path / "deep" / "lm", earlier) if earlier else tmp_path / "deep" / "lm"
    with replacing_folder(output) as new:
        fill(new, LATER)
        assert content(output) == earlier
    assert content(output) == LATER
    assert list(output.parent.iterdir()) == [output]


def test_a_failure_leaves_the_earlier_folder(tmp_path):
    output = written(tmp_path / "lm", EARLIER)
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
with whole_folder.OutputFolder(sys.argv[1], "convert").replacing() as new:
    (new / "model.onnx").write_text("half")
    if sys.argv[2] == "writing":
        die()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("moment", ["writing", "between two renames"])
def test_the_next_run_clears_up_after_a_kill(tmp_path, moment):
    output = written(tmp_path / "lm", EARLIER)
    run = subprocess.run([sys.executable, "-c", KILLED, output, moment], check=False)
    assert run.returncode == -signal.SIGKILL
    assert output.exists() == (moment == "writing")
    with replacing_folder(tmp_path / "other"):
        pass
    assert content(output) == EARLIER
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["lm", "other"]


@pytest.mark.usefixtures("route")
def test_a_link_is_replaced_and_its_target_stays(tmp_path):
    (link := tmp_path / "link").symlink_to(written(tmp_path / "lm", EARLIER))
    written(link, LATER)
    assert not link.is_symlink()
    assert (content(link), content(tmp_path / "lm")) == (LATER, EARLIER)


@pytest.mark.parametrize(
    "name", ["notes.md", "vocab.txt", "model.safetensors", "a/config.json", ".git/x.y", *EARLIER]
)
def test_a_file_that_was_added_or_edited_is_lost_only_by_force(tmp_path, name):
    output = written(tmp_path / "lm", EARLIER)
    refusal = f"would lose {name}, which {'has changed' if name in EARLIER else 'onnxq did not'}"
    with pytest.raises(OnnxqError, match=refusal), replacing_folder(output):
        fill(output, {name: "own"})
    with pytest.raises(OnnxqError, match=refusal):
        OutputFolder(output, "convert").expect()
    assert content(output) == EARLIER | {name: "own"}
    with replacing_folder(output, force=True) as new:
        fill(new, LATER)
    assert content(output) == LATER


def test_a_result_is_known_after_a_copy_and_with_files_removed(tmp_path):
    copy = shutil.copytree(written(tmp_path / "lm", EARLIER), tmp_path / "copy")
    (copy / "config.json").unlink()
    (copy / ".DS_Store").touch()
    assert content(written(copy, LATER)) == LATER


@pytest.mark.parametrize("manifest", [None, "", "[]", '{"version": 2}', '{"version": 1}'])
def test_usual_names_vouch_for_nothing(tmp_path, manifest):
    files = EARLIER | ({} if manifest is None else {MANIFEST: manifest})
    source, output = fill(tmp_path / "source", EARLIER), fill(tmp_path / "lm", files)
    for command in ("convert", "export"):
        with pytest.raises(OnnxqError, match="which onnxq did not write"):
            OutputFolder(output, command, source=source).expect()


def test_a_conversion_does_not_replace_an_export(tmp_path):
    with pytest.raises(OnnxqError, match="the model that `onnxq export` wrote"):
        written(written(tmp_path / "lm", EARLIER, "export"), LATER)


@pytest.mark.parametrize("mark", ["onnxq.task", "past_key_values.0.encoder.key/empty"])
def test_an_export_of_0_3_is_replaced_unless_it_was_edited(tmp_path, mark):
    files = {"decoder_model_merged.onnx": mark, "encoder_model.onnx": "old", "config.json": "same"}
    later = dict.fromkeys(files, "same")
    assert content(written(fill(tmp_path / "a", files), later, "export")) == later
    with pytest.raises(OnnxqError, match=r"config\.json, which has changed"):
        written(fill(tmp_path / "b", files | {"config.json": "own"}), later, "export")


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
    with pytest.raises(OnnxqError, match=message), keeping_ledger():
        note_read("source", "data/vocab.txt")
        OutputFolder(output, "convert", force=True).expect()
