"""Shared statistics save runs of the model, and change no bit of the result."""

import logging
from pathlib import Path

import numpy as np
import pytest
from fixtures.digits import DIGITS, pixels
from fixtures.models import linear, random_weight
from fixtures.peers import attention, samples_for

import onnxq
from onnxq.conversion.calibration import observe
from onnxq.io import progress
from onnxq.runtime import sharing

REUSED = "Reusing the statistics"


@pytest.fixture
def shared_in(tmp_path):
    def convert(model, **options):
        token = sharing.folder.set(tmp_path)
        try:
            return onnxq.convert(model, **options).model.SerializeToString()
        finally:
            sharing.folder.reset(token)

    return convert


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4_weight", "fp16"])
@pytest.mark.parametrize("network", ["convolutions", "attention"])
def test_reused_statistics_give_the_same_file(shared_in, monkeypatch, network, precision):
    model, data = DIGITS, {"input": pixels()[:24]}
    if network == "attention":
        model = attention()
        data = samples_for(model)
    options = {"precision": precision, "data": data}
    alone = onnxq.convert(model, **options).model.SerializeToString()
    assert shared_in(model, **options) == alone
    monkeypatch.setattr(observe, "Tracer", None)
    assert shared_in(model, **options) == alone


def test_other_weights_or_samples_are_gathered_anew(shared_in, caplog):
    caplog.set_level(logging.INFO, "onnxq")
    base = {"precision": "fp8", "data": {"x": random_weight(2, (24, 64))}, "centering": False}
    shared_in(linear(random_weight()), **base)
    shared_in(linear(random_weight(1)), **base)
    for change in ({"data": {"x": random_weight(3, (24, 64))}}, {"samples": 8}):
        shared_in(linear(random_weight()), **base | change)
    assert REUSED not in caplog.text
    shared_in(linear(random_weight()), **base, loss="kld")
    assert REUSED in caplog.text


@pytest.mark.parametrize("network", ["convolutions", "attention"])
def test_precisions_take_what_they_can_from_each_other(shared_in, monkeypatch, network):
    model = attention() if network == "attention" else DIGITS
    data = samples_for(model) if network == "attention" else {"input": pixels()[:44]}

    def is_same(precision, **options):
        options |= {"precision": precision, "data": data, "samples": 8, "centering": False}
        alone = onnxq.convert(model, **options).model.SerializeToString()
        with monkeypatch.context() as patch:
            if precision not in ("fp8_weight", "fp8"):
                patch.setattr(observe, "Tracer", None)
            return shared_in(model, **options) == alone

    # The second and third find only some of their statistics, and the others need no run.
    assert is_same("fp8_weight", gptq=False) and is_same("fp8_weight") and is_same("fp8")
    assert is_same("int8_weight") and is_same("int4_weight") and is_same("fp16")


def test_the_original_answers_once(shared_in):
    shown = []
    token = progress.display.set(lambda items, what, total: shown.append(what) or iter(items))
    try:
        for precision in ("int8", "fp16"):
            shared_in(DIGITS, precision=precision, data={"input": pixels()[:160]})
    finally:
        progress.display.reset(token)
    assert shown.count("Running the original") == 2  # The held-out samples, and int8's trial.


def test_damaged_statistics_are_gathered_again(shared_in, tmp_path):
    options = {"precision": "int8", "data": {"input": pixels()[:8]}}
    first = shared_in(DIGITS, **options)
    files = list(tmp_path.glob("*.npz"))
    assert len(files) == 4
    for length, file in enumerate(files):
        file.write_bytes(file.read_bytes()[: 500 * length])
    assert shared_in(DIGITS, **options) == first


def test_a_batch_shares_and_writes_what_convert_does(project):
    np.savez(data := project.folder / "digits.npz", input=pixels()[:24])
    losses = ["mse", "kld", "snr"]
    job = {"model": str(DIGITS), "precision": "int8", "loss": losses, "data": data.name}
    jobs = onnxq.batch(project.write(job, output="{loss}.onnx")).jobs
    assert [Path(job.log).read_text().count("Calibrating") for job in jobs] == [1, 0, 0]
    for job, loss in zip(jobs, losses, strict=True):
        onnxq.convert(DIGITS, precision="int8", loss=loss, data=data).save(project.folder / "one")
        assert Path(job.output).read_bytes() == (project.folder / "one").read_bytes()
