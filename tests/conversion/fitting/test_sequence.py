from dataclasses import replace

import pytest
from fixtures.deep import residual_network, samples, sqnr_db

import onnxq
from onnxq.conversion.calibration import watch_list
from onnxq.conversion.refining import trials
from onnxq.runtime import cores, track


def bytes_of(result):
    return result.model.SerializeToString()


@pytest.mark.parametrize("kind", [{}, {"is_conv": True}, {"branches": True}], ids=str)
def test_it_gains_over_gptq_on_the_float_models_inputs(kind):
    form = {"is_conv": "is_conv" in kind}
    model, data = residual_network(**kind), samples(160, **form)
    data["s0"][3] = 0  # It takes the other branch.
    result = onnxq.convert(model, precision="int4_weight", data=data)
    assert set(result.plan.steps["sequential"]) == set(result.plan.layers)
    plain = onnxq.convert(model, plan=replace(result.plan, is_sequential=False), data=data)
    assert "sequential" not in plain.plan.steps and "gptq" in plain.plan.steps
    assert sqnr_db(model, result.model, **form) > sqnr_db(model, plain.model, **form) + 0.3
    assert bytes_of(onnxq.convert(model, plan=result.plan, data=data)) == bytes_of(result)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_other_precisions_try_it_only_where_accuracy_is_short(monkeypatch, precision):
    model, data = residual_network(), samples(192)
    options = {"precision": precision, "data": data} | (
        {"full_integer": True} if precision == "int8" else {}
    )
    monkeypatch.setattr(trials, "_AMPLE", 1e9)
    plain = onnxq.convert(model, **options)
    monkeypatch.setattr(trials, "_AMPLE", 0)
    result = onnxq.convert(model, **options)
    assert result.plan.is_sequential and not plain.plan.is_sequential
    assert sqnr_db(model, result.model) > sqnr_db(model, plain.model) + 0.1
    assert bytes_of(onnxq.convert(model, plan=result.plan, data=data)) == bytes_of(result)


def test_a_model_whose_correlations_would_not_fit_in_memory_loses_nothing(monkeypatch):
    model, data = residual_network(), samples(160)
    usual = onnxq.convert(model, precision="fp8_weight", data=data)
    monkeypatch.setattr(watch_list, "_CORRELATION_BYTES", 0)
    large = onnxq.convert(model, precision="fp8_weight", data=data)
    assert large.plan.steps["sequential"] == [*large.plan.layers]
    assert sqnr_db(model, large.model) > sqnr_db(model, usual.model)


def test_the_bytes_depend_neither_on_the_threads_nor_on_where_tensors_wait(monkeypatch):
    model, data = residual_network(), samples(48)
    usual = onnxq.convert(model, precision="int4_weight", data=data)
    monkeypatch.setattr(track, "_MOST_BYTES_HELD", 0)
    monkeypatch.setattr(cores, "available", lambda: 1)
    assert bytes_of(onnxq.convert(model, precision="int4_weight", data=data)) == bytes_of(usual)


def test_what_a_budget_chose_is_fitted_again_so_that_a_replay_gives_it():
    model, data = residual_network(), samples(320)
    start = onnxq.convert(model, precision="int4_weight", data=data).evidence.sqnr_db
    result = onnxq.convert(model, precision="int4_weight", data=data, min_sqnr=start + 3)
    assert result.plan.is_sequential and "fp32" in {
        x.precision for x in result.plan.layers.values()
    }
    assert bytes_of(onnxq.convert(model, plan=result.plan, data=data)) == bytes_of(result)
