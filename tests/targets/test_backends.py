"""The verdict comes from the runtime that the file is for."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from fixtures.digits import DIGITS, pixels, sqnr_db
from fixtures.hosts import hosted, require
from graphs.judging import normal_feeds, parsed, session

import onnxq
from onnxq.passes.core.errors import VerificationError
from onnxq.runtime.hosting import session as hosting
from onnxq.runtime.hosting.host import Host
from onnxq.targets import openvino, qnn, tensorrt, web
from onnxq.targets.names import target_named

pytestmark = pytest.mark.hosts

FAULTY = Host("Faulty", Path(__file__).parents[1] / "fixtures/faulty_host.py", "nothing")
FEEDS = normal_feeds(64, x=(4, 32))
QUICK = {"precision": "int8", "gptq": False, "data": FEEDS, "samples": 16}


def network(third="third"):
    text = """g (float[4,32] x) => (float[4,32] y) {
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w)
    }"""
    model = parsed(text, u=(32, 32), v=(32, 32), w=(32, 32))
    for node, name in zip(model.graph.node, ["a", "b", third, "d", "e"], strict=True):
        node.name = name
    return model


def with_host(monkeypatch, package, host):
    backend = replace(package.TARGET.backend, host=host)
    monkeypatch.setattr(package, "TARGET", replace(package.TARGET, backend=backend))


@pytest.mark.parametrize("target", ["openvino", "web"])
def test_every_command_gives_the_figures_of_the_targets_runtime(target):
    require(host := target_named(target).backend.host)
    original, images = onnx.load(DIGITS), pixels()[:48]
    result = onnxq.convert(original, precision="int8", target=target, data=images, gptq=False)
    found = result.to_dict()["verified_with"]
    assert (found["runtime"], found["emulated"]) == (host.name, False)
    assert result.evidence.latency_ms > 0 < result.evidence.original_latency_ms
    feeds, own = [{"input": x[None]} for x in pixels()[48:56]], hosted(host, result.model)
    expected = np.array([session(original).run(None, feed) for feed in feeds])
    there = sqnr_db(expected, np.array([own.run(feed) for feed in feeds]))
    compared = onnxq.compare(original, result.model, data=feeds)
    first, scored = onnxq.eval(original, result.model, data=feeds).models
    assert first.verified_with.runtime == "ONNX Runtime"
    for figures in (compared, scored):
        assert figures.verified_with.runtime == host.name
        assert figures.sqnr_db == pytest.approx(there, abs=0.01)


def test_a_runtime_that_is_lacking_is_emulated_with_what_to_install(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NODE_PATH")
    lacking = onnxq.convert(network(), target="web", **QUICK)
    assert lacking.evidence.verified_with.emulated and lacking.evidence.latency_ms is None
    assert "onnxruntime-web" in lacking.evidence.verified_with.note
    assert [*tmp_path.iterdir()] == []
    monkeypatch.undo()
    assert onnxq.convert(network(), target="web", **QUICK).model == lacking.model


def test_a_named_provider_runs_the_result_instead():
    found = onnxq.convert(network("aborts"), target="openvino", provider="cpu", **QUICK).evidence
    assert (found.verified_with.runtime, found.verified_with.emulated) == ("ONNX Runtime", True)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("refuses", ": no such kernel"),
        ("aborts", "crashed .*assertion failed"),
        ("hangs", "no answer"),
    ],
)
def test_a_failure_names_the_node_and_leaves_onnxq_running(monkeypatch, fault, words):
    with_host(monkeypatch, openvino, FAULTY)
    monkeypatch.setattr(hosting, "_SECONDS", 2 if fault == "hangs" else 60)
    with pytest.raises(VerificationError, match=f"Faulty 1.0 .* the MatMul {fault} on.*{words}"):
        onnxq.convert(network(fault), target="openvino", **QUICK)
    assert onnxq.convert(network(), target="openvino", **QUICK).evidence.verdict == "good"


def test_a_fault_that_the_original_has_too_gives_a_file_but_no_good(monkeypatch):
    with_host(monkeypatch, openvino, FAULTY)
    result = onnxq.convert(network("always"), target="openvino", **QUICK)
    assert (result.evidence.verdict, result.evidence.verified_with.emulated) == ("unknown", True)
    assert any("MatMul always" in warning for warning in result.warnings)


@pytest.mark.parametrize("package", [openvino, web, qnn])
def test_wrong_answers_of_the_runtime_decide_verdicts_and_budgets(monkeypatch, package):
    with_host(monkeypatch, package, FAULTY)
    flags = QUICK | {"target": package.TARGET.name, "full_integer": True}
    found = onnxq.convert(network("errs"), **flags).evidence
    assert found.verified_with.runtime == "Faulty" and found.verdict != "good"
    assert found.sqnr_db == pytest.approx(6, abs=0.3)
    with pytest.raises(VerificationError, match="cannot be met"):
        onnxq.convert(network("errs"), min_sqnr=20, **flags | {"skip": "e", "only": "a,errs"})


def test_the_simulator_checks_the_emulation_and_runs_all_if_named():
    require(qnn.TARGET.backend.host)
    result = onnxq.convert(network(), target="qnn", **QUICK)
    assert "QNN" in str(result.evidence.verified_with) and result.evidence.latency_ms is None
    named = onnxq.compare(network(), result.model, data=FEEDS[:8], provider="QNN")
    assert (named.verified_with.runtime, named.verified_with.emulated) == ("QNN", False)
    assert named.sqnr_db > 25


def test_tensorrt_builds_an_engine_or_names_the_node_that_it_refuses():
    require(tensorrt.TARGET.backend.host)
    result = onnxq.convert(network(), target="tensorrt", **QUICK)
    assert "TensorRT-RTX" in str(result.evidence.verified_with) and not result.warnings
    text = "g (float[4,32] x) => (float y) { a = MatMul(x, u) d = Det(a) y = Neg(d) }"
    result = onnxq.convert(parsed(text, u=(32, 4)), target="tensorrt", **QUICK)
    assert "from the Det" in str(result.evidence.verified_with) + " ".join(result.warnings)


def test_arrays_of_every_shape_cross_to_a_host():
    text = """g (float x, int64[0,2] e, bool[3] b, float16[2] h) =>
        (float y, int64[0,2] f, bool[3] c, float16[2] i)
        { y = Neg(x)  f = Identity(e)  c = Not(b)  i = Neg(h) }"""
    feed = {"x": np.array(2, "f4"), "e": np.zeros((0, 2), "i8"), "b": np.eye(3, dtype=bool)[0]}
    feed["h"] = np.arange(4, dtype="f2")[::2]
    for host in (openvino.TARGET.backend.host, web.HOST):
        pairs = hosted(host, parsed(text)).run(feed), session(parsed(text)).run(None, feed)
        for actual, expected in zip(*pairs, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_advice_blames_a_runtime_that_makes_the_error(monkeypatch):
    with_host(monkeypatch, openvino, FAULTY)
    [warning] = onnxq.convert(network("errs"), target="openvino", **QUICK).warnings[-1:]
    assert "on Faulty 1.0" in warning and "runtime makes most of the error" in warning


def test_no_limit_is_met_by_a_file_that_its_runtime_cannot_run(monkeypatch):
    with_host(monkeypatch, openvino, FAULTY)
    model = network("always")
    result = onnxq.convert(model, target="openvino", data=FEEDS, gptq=False)
    assert (result.plan.precision, result.evidence.verdict) == ("int8", "unknown")
    with pytest.raises(VerificationError, match=r"is not met: Faulty 1\.0 could not run"):
        onnxq.compare(model, result.model, data=FEEDS[:8], min_sqnr=5)
    with pytest.raises(VerificationError, match=r"cannot be met.*Faulty"):
        onnxq.convert(model, target="openvino", min_sqnr=5, **QUICK)


def test_auto_passes_over_a_candidate_that_the_runtime_refuses(monkeypatch):
    with_host(monkeypatch, openvino, FAULTY)
    result = onnxq.convert(network("refuses"), target="openvino", data=FEEDS, gptq=False)
    assert (result.candidates[0].name, result.candidates[0].verdict) == ("int8", "unknown")
    assert result.evidence.verdict == "good" and not result.evidence.verified_with.emulated


@pytest.mark.parametrize("target", ["openvino", "web"])
def test_an_input_that_the_data_sets_loses_its_default_where_that_is_a_constant(target):
    require(target_named(target).backend.host)
    text = """g (float[4,32] x, float[1] gain, float[1] shift) => (float[4,32] y)
        <float[1] gain = {1}, float[1] shift = {2}>
        { a = MatMul(x, u)  b = Mul(a, gain)  y = Add(b, shift) }"""
    model, feeds = parsed(text, u=(32, 32)), [x | {"gain": np.float32([-3])} for x in FEEDS]
    result = onnxq.convert(model, target=target, **QUICK | {"data": feeds})
    assert {"gain", "shift"} & {x.name for x in result.model.graph.initializer} == {"shift"}
    assert any("always feed it" in warning for warning in result.warnings)
    compared = onnxq.compare(model, result.model, data=feeds[:8])
    assert compared.sqnr_db > 25 and not compared.verified_with.emulated
    assert onnxq.eval(model, result.model, data=feeds[:8]).models[1].sqnr_db == compared.sqnr_db
