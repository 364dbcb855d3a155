"""What each release offered and stored still works, by the checker beside the shared data."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("flags", [["--no-torch"], pytest.param([], marks=pytest.mark.hub)])
def test_every_release_keeps_its_promises(shared, flags):
    command = [sys.executable, shared / "released" / "check.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "0 broken promises\n", done.stdout + done.stderr[-2000:]
