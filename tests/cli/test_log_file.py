import re
import shutil

import pytest
from fixtures.digits import DIGITS

from onnxq.cli.main import cli


def test_every_command_takes_it():
    for command in cli.commands.values():
        assert any("--log-file" in parameter.opts for parameter in command.params), command.name


def test_runs_add_their_results_progress_and_failures(onnxq_cli, tmp_path):
    shutil.copy(DIGITS, tmp_path / "a.onnx")
    done = onnxq_cli("convert", "--precision", "fp16", "--log-file", "logs/run.txt")
    table = onnxq_cli("inspect", "a.onnx", "--log-file", "logs/run.txt")
    onnxq_cli("inspect", "no\nne.onnx", "--log-file", "logs/run.txt", status=2)
    lines = (tmp_path / "logs/run.txt").read_text().splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in lines)
    events = [line[20:] for line in lines]
    assert events[0] == "onnxq convert --precision fp16 --log-file logs/run.txt"
    printed = (done.stdout + done.stderr + table.stdout).splitlines()
    assert {line.rstrip() for line in printed} | {"Checking the outputs"} <= set(events)
    assert events[-1].startswith("Error: Cannot read the model no\\nne.onnx")


@pytest.mark.parametrize("name", ["a.onnx", "b.onnx", "weights.bin"])
def test_it_is_never_another_file(onnxq_cli, tmp_path, name):
    for existing in ("a.onnx", "weights.bin"):
        shutil.copy(DIGITS, tmp_path / existing)
    flags = ["--precision", "fp16", "-o", "b.onnx", "--log-file", name]
    assert f"--log-file is {name}" in onnxq_cli("convert", "a.onnx", *flags, status=2).stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [DIGITS.read_bytes()] * 2


def test_it_may_be_a_url(onnxq_cli, s3):
    onnxq_cli("inspect", "none.onnx", "--log-file", s3.url("run.log"), status=2)
    assert b"Error: Cannot read the model none.onnx" in s3.read("run.log")


def test_a_url_with_a_space_loses_its_signature(onnxq_cli, tmp_path, http):
    onnxq_cli("inspect", http.put("a b.onnx", DIGITS) + "?sig=secret", "--log-file", "run.log")
    text = (tmp_path / "run.log").read_text()
    assert "a b.onnx" in text and "secret" not in text


def test_a_full_disk_ends_the_log_and_not_the_command(onnxq_cli, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
    (tmp_path / "fill.py").write_text(limit + "def transform(graph): pass")
    (tmp_path / "run.log").write_bytes(bytes(2**20))
    flags = ["--precision", "fp16", "--pass", "fill.py", "-o", "b.onnx", "--log-file", "run.log"]
    done = onnxq_cli("convert", DIGITS, *flags)
    assert done.stderr.count("Cannot write the log run.log: File too large") == 1
    assert "b.onnx" in done.stdout and (tmp_path / "b.onnx").exists()
