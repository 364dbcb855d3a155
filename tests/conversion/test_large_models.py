"""The paths that a model of gigabytes takes, on a small one."""

from collections import Counter

import pytest
from fixtures.digits import DIGITS, pixels
from fixtures.generative import save_language_model, save_text
from fixtures.models import linear, random_weight
from graphs.judging import normal_feeds, worst_sqnr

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


@pytest.mark.parametrize("precision", ["int8_weight", "int4_weight"])
def test_a_large_model_is_verified_on_the_kernels_of_a_default_session(monkeypatch, precision):
    model, feeds = linear(random_weight(shape=(256, 64)), 4), normal_feeds(8, x=(4, 256))
    usual = onnxq.convert(model, precision=precision, data=feeds)
    monkeypatch.setattr(session, "_MOST_WEIGHTS_HELD", 0)
    large = onnxq.convert(model, precision=precision, data=feeds)
    assert large.evidence.sqnr_db == pytest.approx(usual.evidence.sqnr_db, abs=0.01)
    reported = onnxq.compare(model, large.model, data=feeds).outputs["y"].rank
    assert reported == pytest.approx(worst_sqnr(model, large.model, feeds), abs=0.01)


def test_a_large_decoder_is_calibrated_alike_with_one_slice_loaded(monkeypatch, tmp_path):
    folder, text = save_language_model(tmp_path / "lm"), save_text(tmp_path / "text.txt")
    usual = onnxq.convert(folder, precision="int8_weight", data=text)
    monkeypatch.setattr(session, "_MOST_WEIGHTS_HELD", 0)
    load, loads = session.Slot.load, Counter()

    def counted(slot, start):
        loads[slot] += start not in slot._held
        return load(slot, start)

    monkeypatch.setattr(session.Slot, "load", counted)
    large = onnxq.convert(folder, precision="int8_weight", data=text)
    assert large.evidence.kl == pytest.approx(usual.evidence.kl, rel=0.2)
    assert (
        all(" " not in text["original"] for text in large.evidence.texts) and large.evidence.texts
    )
    # Its three slices take turns in one slot, and each load serves many of the 48 feeds.
    assert 3 < max(loads.values()) < 24
