"""Shape arithmetic in a conversion."""

import json
import sys

import numpy as np
import pytest
from graphs.judging import normal_feeds, parsed, worst_sqnr

import onnxq
from onnxq.conversion.preparation import prepare
from onnxq.runtime import simplifier

FEEDS = normal_feeds(x=(1, 6, 16))


def network():
    """Positions are looked up and projected by the input's length, as in a transformer."""
    text = """g (float[N,6,16] x) => (float[N,8] y) {
        s = Shape(x)  length = Gather(s, one)  positions = Range(zero, length, one)
        [lookup] p = Gather(table, positions)  [project] q = MatMul(p, v)  [faint] f = Exp(q)
        h = Add(x, f)  [mix] m = MatMul(h, u)
        n = Gather(s, first)  to = Concat <axis = 0> (n, rest)  r = Reshape(m, to)
        [head] y = MatMul(r, w) }"""
    sizes = {"zero": 0, "one": 1, "first": [0], "rest": [-1]}
    weights = {"table": (4096, 16), "v": (16, 16), "u": (16, 16), "w": (96, 8)}
    return parsed(text, **weights, **{name: np.array(x) for name, x in sizes.items()})


def test_it_is_folded_with_what_rests_on_it_and_layers_keep_their_aliases():
    result = onnxq.convert(network(), precision="fp32")
    assert [n.op_type for n in result.model.graph.node] == ["Add", "MatMul", "Reshape", "MatMul"]
    aliases = {name: layer.alias for name, layer in result.plan.layers.items()}
    assert aliases == {"mix": "MatMul_1", "head": "MatMul_2"}
    assert worst_sqnr(network(), result.model, normal_feeds(x=(3, 6, 16))) > 100


@pytest.mark.parametrize("opset", [9, 13, 17])
def test_a_flattening_is_folded_at_any_opset_and_with_a_fixed_batch(opset):
    text = """g (float[1,4,6] x) => (float[1,8] y) { s = Shape(x)  n = Gather(s, first)
        to = Concat <axis = 0> (n, rest)  r = Reshape(x, to)  y = MatMul(r, w) }"""
    model = parsed(text, opset, w=(24, 8), first=np.array([0]), rest=np.array([-1]))
    feeds = normal_feeds(x=(1, 4, 6))
    result = onnxq.convert(model, precision="int8", data=feeds)
    assert "Shape" not in [node.op_type for node in result.model.graph.node]
    assert worst_sqnr(model, result.model, feeds) > 20


def test_a_crash_of_onnxsim_costs_only_the_folding(monkeypatch, caplog):
    crash = (sys.executable, "-Sc", "import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(simplifier, "_COMMAND", crash)
    result = onnxq.convert(network(), precision="int8", data=FEEDS)
    assert "Shape" in [node.op_type for node in result.model.graph.node]
    assert "is not simplified, as onnxsim failed: it crashed" in caplog.text
    assert worst_sqnr(network(), result.model, FEEDS) > 20


def test_onnxsim_is_not_started_for_nothing(monkeypatch):
    monkeypatch.setattr(prepare, "simplified", lambda *_: pytest.fail("started"))
    model = parsed("g (float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }", w=(8, 8))
    onnxq.convert(model, precision="fp16")


@pytest.mark.parametrize(
    "settings", [{"precision": "int8"}, {"precision": "fp16", "skip": "faint,project"}], ids=str
)
def test_a_plan_may_name_what_is_folded(settings, tmp_path, monkeypatch):
    path = tmp_path / "plan.json"
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "simplified", lambda model, _: model)
        onnxq.convert(network(), data=FEEDS, save_plan=path, **settings)
    assert "project" in [layer["name"] for layer in json.loads(path.read_text())["layers"]]
    result = onnxq.convert(network(), plan=path, data=FEEDS)
    assert list(result.plan.layers) == ["mix", "head"]
    assert worst_sqnr(network(), result.model, FEEDS) > 20


def test_a_plan_needs_no_data_where_folding_lets_a_relu_join_its_layer(tmp_path, monkeypatch):
    text = """g (float[N,8,6,6] x) => (float[N,288] y) { c = Conv(x, k)  a = Relu(c)
        s = Shape(c)  n = Gather(s, first)  to = Concat <axis = 0> (n, rest)
        t = Tanh(a)  y = Reshape(t, to) }"""
    model = parsed(text, k=(8, 8, 1, 1), first=np.array([0]), rest=np.array([288]))
    path, feeds = tmp_path / "plan.json", normal_feeds(x=(1, 8, 6, 6))
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "simplified", lambda model, _: model)
        settings = {"precision": "int8", "gptq": False, "bias_correction": False}
        first = onnxq.convert(model, data=feeds, save_plan=path, **settings)
    result = onnxq.convert(model, plan=path)
    assert ("a" in first.plan.activations, "a" in result.plan.activations) == (False, True)
    assert worst_sqnr(first.model, result.model, feeds) > 30
