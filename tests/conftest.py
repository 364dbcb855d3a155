import gc
import logging
import math
from pathlib import Path

import pytest
from fixtures.batch import project  # noqa: F401
from fixtures.hosts import _hosts_only_if_asked  # noqa: F401
from fixtures.processes import onnxq_cli, warm_onnxsim, warm_python, warm_start  # noqa: F401
from fixtures.remote import http, s3, s3_head_start, s3_server, weed  # noqa: F401
from fixtures.skips import (  # noqa: F401
    NO_SHARED_DATA,
    pytest_addoption,
    pytest_make_collect_report,
    pytest_runtest_makereport,
)
from fixtures.warm_python import shorten_timing

from onnxq.conversion import recipe
from onnxq.conversion.budgeting import skipping
from onnxq.conversion.steps import arithmetic

ROOT = Path(__file__).parent.parent


def pytest_configure():
    shorten_timing()
    # No result of a test may depend on the machine's load.
    skipping._LEAST_S = arithmetic._FEWEST_MACS = math.inf


def pytest_collection_finish():
    """Every full collection would otherwise walk all the modules and tests again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _logger_as_it_was():
    """A command that is run in this process turns the log up, for every later test too."""
    logger = logging.getLogger("onnxq")
    level, handlers, propagates = logger.level, list(logger.handlers), logger.propagate
    yield
    logger.setLevel(level)
    logger.handlers, logger.propagate = handlers, propagates


@pytest.fixture(scope="session")
def shared():
    """The folder of real images, text and models beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(NO_SHARED_DATA)
    return folder


@pytest.fixture
def no_promotion(monkeypatch):
    """Every layer keeps four bits."""
    for share in ("_MOST_PROMOTED", "_MOST_PROMOTED_IN_DECODER"):
        monkeypatch.setattr(f"onnxq.conversion.budgeting.bits.{share}", 0)


@pytest.fixture
def plain_gptq(monkeypatch, no_promotion):
    """Four bits without sequential fitting, which would leave training little to gain."""
    steps = tuple(step for step in recipe.STEPS if step is not recipe.SEQUENCE)
    refinements = tuple(x for x in recipe.REFINEMENTS if x is not recipe.try_sequence)
    monkeypatch.setattr(recipe, "STEPS", steps)
    monkeypatch.setattr(recipe, "REFINEMENTS", refinements)
