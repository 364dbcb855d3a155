import tempfile

import pytest
from click.testing import CliRunner

from onnxq.cli import console
from onnxq.cli.main import cli


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """The folder that downloads go to."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command in this process and in `tmp_path`, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(console, "attach", lambda *_, **__: None)

    def run(*arguments, status=0):
        done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run
