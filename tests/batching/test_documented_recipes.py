"""The recipes in the docs, run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
from fixtures.digits import DIGITS, pixels
from sklearn.datasets import load_digits

import onnxq

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_ci_recipe_passes_and_then_fails_when_accuracy_falls(tmp_path, onnxq_cli):
    for folder in ("models", "data"):
        (tmp_path / folder).mkdir()
    onnx.save(onnx.load(DIGITS), tmp_path / "models/digits.onnx")
    np.savez(tmp_path / "data/calibration.npz", input=pixels()[:64])
    np.savez(tmp_path / "data/test.npz", input=pixels()[300:], label=load_digits().target[300:400])
    (tmp_path / "jobs.toml").write_text(block("ci.md", "toml"))
    command = block("ci.md", "sh").strip()
    assert f"run: {command}" in block("ci.md", "yaml")
    onnxq_cli(*shlex.split(command)[1:])

    # Images that are almost black give ranges that clip the real ones.
    np.savez(tmp_path / "data/calibration.npz", input=pixels()[:64] // 64)
    assert "Accuracy fell by" in onnxq_cli(*shlex.split(command)[1:], status=1).stderr


def test_the_jobs_file_of_the_manual(project):
    project.save_model("models/net.onnx", 0)
    project.file.write_text(block("reference/batch.md", "toml"))
    outputs = [Path(job.output).name for job in onnxq.batch(project.file, dry_run=True).jobs]
    assert outputs[0] == "net.int8.mse.onnx"
    assert outputs[4:] == ["resnet50.a1_in1k.int8.default.onnx"]
