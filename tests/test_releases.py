"""What each release offered and stored still works, by the checker beside the shared data."""

import subprocess
import sys

import pytest

# The checker starts every command with `sys.executable`, which becomes the first argument.
RUN_WITH = """
import runpy, sys
_, sys.executable, *sys.argv = sys.argv
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.sweep
@pytest.mark.parametrize("flags", [["--no-torch"], pytest.param([], marks=pytest.mark.hub)])
def test_every_release_keeps_its_promises(shared, warm_python, flags):
    command = [
        sys.executable,
        "-c",
        RUN_WITH,
        warm_python,
        shared / "released" / "check.py",
        *flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "0 broken promises\n", done.stdout + done.stderr[-2000:]
