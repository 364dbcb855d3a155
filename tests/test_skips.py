"""With `--fail-on-skip`, as in CI, no test skips for lack of something that CI installs."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest
from fixtures.skips import NO_SHARED_DATA

@pytest.fixture
def server(): pytest.skip("needs a server")

def test_fixture(server): ...
def test_import(): pytest.importorskip("absent")
def test_torch(): pytest.skip("could not import 'torch'")
@pytest.mark.skipif(True, reason="needs a browser")
def test_mark(): ...
def test_shared(): pytest.skip(NO_SHARED_DATA)
"""


def test_only_the_shared_data_may_be_absent(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    flags = "-q", "-p", "fixtures.skips", "--fail-on-skip", "--continue-on-collection-errors"
    variables = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", *flags]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True)
    assert b"2 failed, 1 skipped, 3 errors" in done.stdout and done.returncode == 1
