import subprocess
import sys
from pathlib import Path

import pytest
from fixtures.batch import project  # noqa: F401
from fixtures.remote import http, s3, s3_server  # noqa: F401

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of real images, text and models beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the shared data in ../shared")
    return folder


@pytest.fixture
def onnxq_cli(tmp_path):
    """Run the command in `tmp_path`, and check its exit status and that no traceback shows."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "onnxq", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run
