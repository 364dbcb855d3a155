"""No output replaces an input, and what is saved is what was verified."""

import os
import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from fixtures.batch import contents
from fixtures.models import linear, parsed, random_weight, save_split

import onnxq
from onnxq import OnnxqError
from onnxq.cli import console
from onnxq.cli.main import cli
from onnxq.io import save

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
