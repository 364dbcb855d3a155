import pytest


def pytest_itemcollected(item):
    """A test in this folder that reads ../shared converts a whole collection of its models."""
    if "shared" in item.fixturenames:
        item.add_marker(pytest.mark.sweep)
