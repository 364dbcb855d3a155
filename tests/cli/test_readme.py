"""The README's commands, run as a reader would type them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from onnxq.cli.main import cli as group

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.hub
def test_the_runs_of_the_first_screen(shared, tmp_path):
    checkout = tmp_path / "onnxq"
    checkout.mkdir()
    for name in ("coco", "imagenet", "third_party_models/yolox_nano.onnx"):
        (checkout / Path(name).name).symlink_to(shared / "data" / name)
    commands = re.findall(r"^\$ (.+)", README, re.MULTILINE)
    assert commands
    verdicts = []
    for words in map(shlex.split, commands):
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=checkout, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        verdicts += re.findall(r"Verdict +(\w+):", done.stdout)
    assert verdicts == re.findall(r"Verdict +(\w+):", README) != []


def test_the_python_example(tmp_path, monkeypatch):
    import numpy as np
    from fixtures.digits import DIGITS, pixels

    (tmp_path / "origin.onnx").symlink_to(DIGITS)
    np.savez(tmp_path / "calib.npz", input=pixels()[:32])
    np.savez(tmp_path / "test.npz", input=pixels()[300:308])
    monkeypatch.chdir(tmp_path)
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})
    assert (tmp_path / "small.onnx").stat().st_size < DIGITS.stat().st_size / 2


def test_every_flag_of_convert_and_compare_is_in_the_manual():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    options = [p for name in ("convert", "compare") for p in group.commands[name].params]
    flags = [(p.secondary_opts or p.opts)[-1] for p in options if p.param_type_name == "option"]
    assert [flag for flag in flags if flag not in manual] == []
