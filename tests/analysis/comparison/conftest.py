import logging
from contextvars import copy_context

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from fixtures.peers import convnet, samples_for

import onnxq
from onnxq.cli.main import cli


@pytest.fixture(scope="session")
def fp8_convnet():
    origin = convnet()
    return onnxq.convert(origin, precision="fp8", data=samples_for(origin)).model


@pytest.fixture
def files(fp8_convnet, tmp_path, monkeypatch):
    """Work in a folder that holds origin.onnx, fp8.onnx and data.npz."""
    monkeypatch.chdir(tmp_path)
    onnx.save(convnet(), "origin.onnx")
    onnx.save(fp8_convnet, "fp8.onnx")
    np.savez("data.npz", **samples_for(convnet(), 12))
    return ["origin.onnx", "fp8.onnx", "--data", "data.npz"]


@pytest.fixture
def command(monkeypatch):
    """Run a command in this process, and undo what it does to logging."""
    logger = logging.getLogger("onnxq")
    for attribute in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    def run(*words, status=0):
        done = copy_context().run(CliRunner().invoke, cli, words, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run
