"""onnxsim as onnxq calls it."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fixtures.passes import assert_same_outputs, branch, build, ops, parse, run, serialized

from onnxq.runtime import simplifier
from onnxq.runtime.simplifier import simplified

# Splits the last axis of x in two, with sizes that are computed from its shape.
SPLIT = """s = Shape(x)  n = Gather(s, first)  m = Gather(s, last)  k = Div(m, two)
    to = Concat<axis=0>(n, two, k)  r = Reshape(x, to)"""
SIZES = {"first": [0], "last": [1], "two": [2]}


def network(batch="N", rest="h = MatMul(r, w) y = Relu(h)"):
    text = f"(float[{batch},64] x, bool c) => (float[{batch},2,32] y) {{{SPLIT} {rest}}}"
    return build(text, w=(32, 32), **SIZES)


def test_folds_shape_arithmetic_and_keeps_what_names_and_describes_the_rest():
    model = network()
    model.producer_name, model.doc_string, model.metadata_props["a"] = "maker", "about", "b"
    layer = model.graph.node("MatMul_0")
    layer.metadata_props["scope"], layer.outputs[0].doc_string = "block", "scores"
    before = serialized(model)
    result = simplified(model, "m")
    assert [(n.name, n.outputs[0].name) for n in result.graph] == [
        ("Reshape_0", "r"),
        ("MatMul_0", "h"),
        ("Relu_0", "y"),
    ]
    assert (result.producer_name, result.doc_string) == ("maker", "about")
    assert (result.metadata_props, result.opset_imports) == ({"a": "b"}, {"": 21})
    assert result.graph[1].metadata_props == {"scope": "block"}
    assert result.graph[1].outputs[0].doc_string == "scores"
    assert [str(v.shape) for v in (result.graph.inputs[0], *result.graph.outputs)] == [
        "[N,64]",
        "[N,2,32]",
    ]
    assert_same_outputs(result, model)
    assert serialized(model) == before
    assert serialized(simplified(model, "m")) == serialized(result)


def test_weights_of_any_size_in_any_graph_are_not_read():
    model = network(rest=f"h = MatMul(r, w) y = {branch('t = MatMul(h, v)', 'e = Neg(h)')}")
    inner = model.graph[-1].attributes["then_branch"].as_graph()
    huge = ir.LazyTensor(lambda: pytest.fail("read"), ir.DataType.FLOAT, ir.Shape([32, 2**25]))
    weight = ir.val("v", huge.dtype, huge.shape, const_value=huge)
    inner.register_initializer(weight)
    inner[0].replace_input_with(1, weight)
    result = simplified(model, "m")
    assert ops(result) == "Reshape MatMul If MatMul Neg"
    assert result.graph.initializers["w"].const_value is model.graph.initializers["w"].const_value
    assert result.graph[-1].attributes["then_branch"].value.initializers["v"].const_value is huge


def test_a_custom_operator_stays():
    model = network(rest="y = Relu(r)")
    model.graph[-1].domain, model.opset_imports["mine"] = "mine", 1
    result = simplified(model, "m")
    assert [(n.domain, n.op_type) for n in result.graph] == [("", "Reshape"), ("mine", "Relu")]


def test_a_fixed_batch_is_not_built_in():
    result = simplified(network(batch=1), "m")
    assert ops(result) == "Reshape MatMul Relu"
    result.graph.inputs[0].shape = None
    assert run(result, {"x": np.ones((5, 64), np.float32), "c": np.array(True)})[0].shape[0] == 5


def test_axes_of_one_name_are_not_taken_to_be_equal():
    text = """(float[1,N] a, float[1,N] b) => (int64[2] y) {
        s = Shape(a)  t = Shape(b)  y = Sub(s, t) }"""
    feed = {"a": np.ones((1, 5), np.float32), "b": np.ones((1, 2), np.float32)}
    assert run(simplified(build(text), "m"), feed)[0].tolist() == [0, 3]


def test_nodes_without_a_name_get_none():
    model = parse(f"(float[N,64] x) => (float[N,2,32] y) {{{SPLIT} y = Relu(r)}}", **SIZES)
    assert [node.name for node in simplified(model, "m").graph] == [None, None]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import os; os.kill(os.getpid(), 9)", "it crashed with signal 9"),
        ("raise RuntimeError('no such luck')", "RuntimeError: no such luck"),
        ("import time; time.sleep(60)", "it did not finish in 2 seconds"),
    ],
)
def test_a_failure_leaves_the_model_and_says_why(code, reason, monkeypatch, caplog):
    monkeypatch.setattr(simplifier, "_COMMAND", (sys.executable, "-Sc", code))
    monkeypatch.setattr(simplifier, "_SECONDS", 2)
    model = network()
    assert simplified(model, "m") is model
    assert f"m is not simplified, as onnxsim failed: {reason}" in caplog.text


def test_a_node_that_onnxsim_cannot_run_is_named(caplog):
    model = network(rest="[lookup] k2 = Gather(few, far) y = Add(r, k2)")
    text = ir.to_proto(model)
    for name, content in (("few", np.ones(2, np.float32)), ("far", np.array(7))):
        text.graph.initializer.append(onnx.numpy_helper.from_array(content, name))
    assert ops(simplified(ir.from_proto(text), "m")) == "Reshape Gather Add"
    assert "only partly simplified" in caplog.text
    assert "lookup" in caplog.text


def test_a_result_that_would_bloat_the_file_is_refused(caplog):
    text = """(float[N,2048] x) => (float[N,2048] y) { s = Shape(x)  n = Gather(s, last)
        i = Range(zero, n, last)  j = Unsqueeze(i, axes)  b = Less(i, j)  m = Cast<to=1>(b)
        y = MatMul(x, m) }"""
    model = build(text, zero=0, last=1, axes=[1])
    assert simplified(model, "m") is model
    assert "it would add 17 MB of computed constants" in caplog.text


def test_onnxsim_stays_out_of_this_process():
    code = "import sys, onnxq; onnxq.convert, onnxq.export; sys.exit('onnxsim' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
