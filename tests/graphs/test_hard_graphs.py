import subprocess
import sys

import pytest


@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_every_hard_graph_passes(shared, precision):
    command = [sys.executable, "-B", shared / "hard_graphs" / "check.py", precision]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
