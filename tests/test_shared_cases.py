"""What onnxq owes its users' files and models, by the checkers beside the shared data."""

import os
import subprocess
import sys

import pytest


@pytest.mark.sweep
@pytest.mark.parametrize("checker", ["check_files.py", "check_models.py"])
def test_every_case_holds(checker, shared, warm_python, tmp_path):
    (command := tmp_path / "onnxq").write_text(f'#!/bin/sh\nexec "{warm_python}" -m onnxq "$@"\n')
    command.chmod(0o700)
    done = subprocess.run(
        [sys.executable, "-B", shared / "cases" / checker],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
