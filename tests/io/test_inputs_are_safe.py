"""No output replaces an input, and what is saved is what was verified."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from fixtures.batch import contents
from fixtures.models import (
    colour_classifier,
    linear,
    parsed,
    random_weight,
    save_colour,
    save_split,
)
from fixtures.sound import save_recognizer, saved, spoken

import onnxq
from onnxq import OnnxqError
from onnxq.cli import console
from onnxq.cli.main import cli
from onnxq.io import marks, save

CONVERT = "convert m.onnx --precision fp16"
FINETUNE = "finetune m.onnx --precision int8 --data x.npy"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    monkeypatch.chdir(folder)
    save_split(linear(random_weight()), folder / "m.onnx")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        f"{CONVERT} -o new/../m.onnx",
        f"{CONVERT} -o ../link/m.onnx",
        f"{CONVERT} -o onnxq.toml",
        f"{CONVERT} --config settings -o new/../settings",
        f"{CONVERT} --config settings -o onnxq.toml",
        f"{CONVERT} -o x.npy",
        f"{CONVERT} --html new/../weights.bin",
        f"{CONVERT} --save-plan new/../onnxq.toml",
        f"{CONVERT} --save-plan a.json --html ../link/new/../a.json",
        f"{CONVERT} --log-file new/../weights.bin",
        f"{CONVERT} --log-file weights.log",
        "compare m.onnx m.onnx --html new/../m.onnx",
        "compare m.onnx m.onnx --config settings --html settings",
        "inspect m.onnx --config settings --log-file settings",
        "export m.onnx -o new/../m.onnx",
        "export m.onnx -o onnxq.toml",
        f"{FINETUNE} -o new/../x.npy",
        f"{FINETUNE} -o out.onnx --profile onnxq.toml",
    ],
)
def test_no_command_writes_over_an_input(folder, monkeypatch, command):
    monkeypatch.setattr(console, "attach", lambda: None)
    (folder.parent / "link").symlink_to(folder)
    (folder / "weights.log").symlink_to("weights.bin")
    (folder / "onnxq.toml").write_text("version = 1")
    (folder / "settings").touch()
    np.save("x.npy", random_weight(1, (8, 64)))
    before = contents(folder)
    done = CliRunner().invoke(cli, command.split(), catch_exceptions=False)
    assert done.exit_code == 2
    refusals = ("also an input", "would replace", "Two outputs", "is no log")
    assert any(refusal in done.output for refusal in refusals), done.output
    assert contents(folder) == before


@pytest.mark.parametrize("call", ["convert", "export"])
def test_an_input_is_known_after_a_chdir_or_a_move(folder, call):
    onnx.save(parsed("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Neg(x) }"), "a.onnx")
    options = {"convert": {"precision": "fp32"}, "export": {"mean": 0.5, "std": 0.5}}[call]
    result = getattr(onnxq, call)("a.onnx", **options)
    os.chdir(folder.parent)
    with pytest.raises(OnnxqError, match="also an input"):
        result.save("models/a.onnx")
    folder.rename("moved")
    with pytest.raises(OnnxqError, match="also an input"):
        result.save("moved/a.onnx")
    result.save("a.onnx")  # The same spelling, and another file.


def rewrite(file):
    """Change the content, but neither the size nor the time."""
    before = file.stat()
    file.write_bytes(random_weight(1).tobytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_weights_that_changed_are_never_saved(folder, monkeypatch):
    result, weights = onnxq.convert("m.onnx", precision="fp32"), folder / "weights.bin"
    shutil.copy(weights, "kept")
    for change in (rewrite, lambda file: file.write_bytes(b"short"), os.unlink):
        change(weights)
        for use in (lambda: result.save("../out/m.onnx"), lambda: result.model):
            with pytest.raises(OnnxqError, match=r"weights\.bin was changed"):
                use()
    shutil.copy("kept", weights)
    result.save("../out/m.onnx")
    before, write = contents(folder.parent / "out"), save.write_weights
    monkeypatch.setattr(save, "write_weights", lambda *x: rewrite(weights) or write(*x))
    with pytest.raises(OnnxqError, match=r"weights\.bin was changed"):
        result.save("../out/m.onnx")
    assert contents(folder.parent / "out") == before


def test_weights_that_change_during_a_conversion_end_it(folder):
    def samples():
        rewrite(folder / "weights.bin")
        yield {"x": random_weight(2, (8, 64))}

    with pytest.raises(OnnxqError, match=r"weights\.bin was changed"):
        onnxq.convert("m.onnx", precision="fp32", data=samples())


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("convert ctc/m.onnx --data clips --samples 1 -o", "clips/7.wav"),
        ("convert ctc/m.onnx --data clips.csv --samples 1 --html", "clips/7.wav"),
        ("convert ctc/m.onnx --data clips --save-plan", "ctc/vocab.json"),
        ("convert ctc/m.onnx --save-plan", "ctc/preprocessor_config.json"),
        ("convert m.onnx --pass edit.py --save-plan", "rules.json"),
        ("convert c.onnx --data images.csv --samples 1 -o", "images/7.png"),
        ("compare c.onnx c.onnx --data images --samples 1 --html", "images/7.png"),
        ("convert c.onnx --data images --labels labels --max-drop 1 --html", "labels/7.txt"),
    ],
)
def test_a_file_that_no_option_names_is_safe_too(folder, monkeypatch, command, file):
    monkeypatch.setattr(console, "attach", lambda: None)
    monkeypatch.setattr(marks, "_OUTPUT_START", re.compile(b""))  # Any content may be replaced.
    save_recognizer(folder / "ctc/m.onnx")
    onnx.save(colour_classifier(), "c.onnx")
    (folder / "labels").mkdir()
    for number in range(60):
        saved(folder / f"clips/{number}.wav", spoken("AB"))
        save_colour(folder / f"images/{number}.png", 0)
        (folder / f"labels/{number}.txt").touch()
    for name in ("clips", "images"):
        (folder / f"{name}.csv").write_text("\n".join(map(str, Path(name).iterdir())))
    (folder / "rules.json").write_text("{}")
    (folder / "edit.py").write_text("def transform(graph): open('rules.json').close()")
    before, flags = (folder / file).read_bytes(), ["--precision", "int8_weight", "--force"]
    words = [*command.split(), file, *(flags if "convert" in command else [])]
    done = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert done.exit_code == 2 and "also an input" in done.output, done.output
    assert (folder / file).read_bytes() == before


@pytest.mark.parametrize("header", [{}, {"model_version": 2}, {"doc_string": "Mine"}])
def test_outputs_of_any_name_can_be_written_again(folder, header):
    model = onnx.load("m.onnx")
    model.MergeFrom(onnx.ModelProto(**header))
    onnx.save(model, "m.onnx")
    for _ in range(2):
        onnxq.convert("m.onnx", precision="fp16", save_plan="plan", html="report").save("model")
    assert onnxq.convert("m.onnx", plan="plan").plan.precision == "fp16"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (CONVERT, "m.fp16.onnx"),
        ("export c.onnx --mean 0 --std 1", "origin.onnx"),
        ("batch j", "m.fp16.onnx"),
    ],
)
@pytest.mark.usefixtures("warm_start")
def test_a_default_name_replaces_only_an_earlier_result(folder, monkeypatch, command, name):
    monkeypatch.setattr(console, "attach", lambda: None)
    onnx.save(parsed("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Neg(x) }"), "c.onnx")
    Path("j").write_text('[[job]]\nmodel = "m.onnx"\nprecision = "fp16"')
    shutil.copy("c.onnx", name)
    assert "is no earlier result" in CliRunner().invoke(cli, command.split()).output
    assert Path(name).read_bytes() == Path("c.onnx").read_bytes()
    assert CliRunner().invoke(cli, [*command.split(), "--force"]).exit_code == 0
    Path(name).unlink()
    assert [CliRunner().invoke(cli, command.split()).exit_code for _ in range(2)] == [0, 0]
