import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, pixels

from onnxq.cli.convert import convert
from onnxq.passes.core.precisions import PRECISIONS


@pytest.fixture(autouse=True)
def folder(tmp_path):
    shutil.copy(DIGITS, tmp_path / "origin.onnx")
    np.savez(tmp_path / "calib.npz", input=pixels()[:48])
    return tmp_path


def models_in(folder):
    return sorted(path.name for path in folder.glob("*.onnx"))


def test_the_summary_gives_formats_reasons_size_and_accuracy(onnxq_cli):
    flags = ["--precision", "fp8", "--data", "calib.npz", "--samples", 32, "--skip", "Conv_5"]
    summary = onnxq_cli("convert", "origin.onnx", "-o", "small.onnx", *flags).stdout
    for part in ("7 fp8, 1 fp16", "Conv_5: fp16, --skip", "Size", "SQNR", "task classification"):
        assert part in summary
    assert summary.splitlines()[1].startswith("  Verdict   good: 100% of 16 samples keep the")
    assert "16 samples that calibration did not see" in summary


def test_json_is_all_that_stdout_holds(onnxq_cli, folder):
    done = onnxq_cli("convert", "--precision", "int8", "--data", "calib.npz", "--json")
    result = json.loads(done.stdout)
    assert result["layer_counts"] == {"int8": 8}
    assert result["size_bytes"] == (folder / result["output"]).stat().st_size
    report = json.loads(onnxq_cli("compare", "origin.onnx", result["output"], "--json").stdout)
    assert set(report["layers"][0]["isolated"]) == {"sqnr_db", "cosine", "mse", "mae", "max_abs"}
    assert report["outputs"][0]["name"] == "output"


def test_without_a_model_the_one_original_is_taken(onnxq_cli, folder):
    onnxq_cli("convert", "origin.onnx", "-o", "converted.onnx", "--precision", "fp16")
    for _ in range(2):
        assert "origin.onnx" in onnxq_cli("convert", "--precision", "fp8").stderr
    assert models_in(folder) == ["converted.onnx", "origin.fp8.onnx", "origin.onnx"]
    shutil.copy(DIGITS, folder / "second.onnx")
    error = onnxq_cli("convert", "--precision", "fp8", status=2).stderr
    assert "origin.onnx, second.onnx" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--full-integer", "--data"),
        ("--precision int9", "int8"),
        ("--precision int8", "--data"),
        ("--precision fp8 --skip Conv_99", "Conv_99"),
        ("--precision fp8 --fp8-params F999,F143", "F999"),
        ("--precision fp8 --data missing.npz", "missing.npz"),
        ("--precision fp16 -o origin.onnx", "origin.onnx"),
        ("--precision int8 --data calib.npz --samples 0", "--samples"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(onnxq_cli, folder, flags, message):
    assert message in onnxq_cli("convert", "origin.onnx", *flags.split(), status=2).stderr
    assert models_in(folder) == ["origin.onnx"]
    assert (folder / "origin.onnx").read_bytes() == DIGITS.read_bytes()


def test_the_config_gives_defaults_and_flags_win(onnxq_cli, folder):
    np.savez(folder / "test.npz", input=pixels()[300:305])
    (folder / "onnxq.toml").write_text(
        'precision = "fp8"\ndata = "calib.npz"\neval_data = "test.npz"\n'
        'skip = ["Conv_0"]\nno-gptq = true\n'
    )
    result = json.loads(onnxq_cli("convert", "--precision", "int8", "--json").stdout)
    assert result["layer_counts"] == {"fp32": 1, "int8": 7}
    assert "gptq" not in result["steps"]
    report = onnxq_cli("compare", "origin.onnx", "origin.int8.onnx", "--json").stdout
    assert json.loads(report)["samples"] == 5


def test_compare_marks_the_worst_layers_and_prints_names_as_text(onnxq_cli, folder):
    model = onnx.load(DIGITS)
    next(node for node in model.graph.node if node.op_type == "Conv").name = "[red]a\x1b[2Jb"
    onnx.save(model, folder / "origin.onnx")
    onnxq_cli("convert", "--precision", "fp8_weight")
    table = onnxq_cli("compare", "origin.onnx", "origin.fp8_weight.onnx").stdout
    assert table.count("< worst") == 3
    assert "[red]a" in table
    assert "\x1b" not in table


@pytest.mark.parametrize("command", ["export", "convert", "compare", "eval"])
def test_help_has_examples_and_loads_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "onnxq", command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert f"onnxq {command} " in done.stdout.partition("Examples:")[2]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "onnx", "onnxruntime"}


def test_help_has_each_option_once_under_a_heading_and_explains_the_precisions(onnxq_cli):
    _, *parts = re.split(r"^(\S.*):$", onnxq_cli("convert", "--help").stdout, flags=re.MULTILINE)
    (_, purposes), *groups = zip(parts[::2], parts[1::2], strict=True)
    assert re.findall(r"^  (\w+)  +\w", purposes, re.MULTILINE) == ["auto", *PRECISIONS]
    flags = {x: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.MULTILINE) for x, rows in groups}
    options = [x.opts[-1] for x in convert.params if x.param_type_name == "option"]
    assert sorted(flag for group in flags.values() for flag in group) == sorted(
        [*options, "--help"]
    )
    assert flags["Data"][:2] == ["--data", "--samples"]
    assert flags["Other options"] == ["--provider", "--custom-ops", "--config", "--help"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "new/"], "is a folder"),
        (["-o", "cat.jpg"], "would replace a file that onnxq did not write"),
        (["-o", "same", "--save-plan", "same"], "Two outputs"),
    ],
)
def test_an_output_that_would_do_harm_is_refused(onnxq_cli, folder, flags, message):
    (folder / "cat.jpg").write_bytes(b"pixels")
    assert message in onnxq_cli("convert", "--precision", "fp16", *flags, status=2).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["calib.npz", "cat.jpg", "origin.onnx"]
