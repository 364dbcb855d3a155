"""The paths that a model of gigabytes takes, on a small one."""

import pytest
from fixtures.digits import DIGITS, pixels

import onnxq
from onnxq.runtime import session


def test_a_large_model_compares_alike_and_is_not_timed(monkeypatch):
    data = {"input": pixels()[:2]}
    converted = onnxq.convert(DIGITS, precision="fp16", data=data).model
    usual = onnxq.compare(DIGITS, converted, data=data)
    monkeypatch.setattr(session, "_MOST_WEIGHTS_HELD", 0)
    frugal = onnxq.compare(DIGITS, converted, data=data)
    assert frugal.layers == usual.layers
    assert frugal.outputs["output"].rank == pytest.approx(usual.outputs["output"].rank, abs=1)
    assert onnxq.convert(DIGITS, precision="fp16", data=data).evidence.latency_ms is None
