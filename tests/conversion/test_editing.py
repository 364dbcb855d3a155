import re
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from fixtures.digits import DIGITS, operators, pixels, sqnr_db
from graphs.judging import normal_feeds, parsed, session

import onnxq
from onnxq import OnnxqError

MANUAL = (Path(__file__).parents[2] / "docs/reference/editing.md").read_text(encoding="utf-8")
FEEDS = normal_feeds(6, x=(4, 8), gain=(1,))


def chain():
    model = parsed(
        """g (float[N,8] x, float[1] gain) => (float[N,8] y) {
            [in] a = MatMul(x, u)\n r = Relu(a)\n [mid] b = MatMul(r, v)\n c = Mul(b, gain)
            [out] y = MatMul(c, w) }""",
        u=(8, 8),
        v=(8, 8),
        w=(8, 8),
    )
    model.doc_string, model.model_version, model.graph.doc_string = "About it", 7, "The graph"
    for owner in (model, model.graph, model.graph.node[2], model.graph.input[0]):
        owner.metadata_props.add(key="note", value="kept")
    return model


def tensor_of(model, name, feed):
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.append(onnx.ValueInfoProto(name=name))
    return session(probe).run([name], feed)[0]


def aliases(result):
    return {layer.name: layer.alias for layer in result.plan.layers.values()}


def test_a_pass_edits_the_graph_and_metadata_survives():
    def leaky(graph):
        [relu] = [node for node in graph.nodes if node.op == "Relu"]
        relu.op, relu.attrs["alpha"] = "LeakyRelu", 0.5

    result = onnxq.convert(chain(), precision="fp16", data=FEEDS, passes=[leaky])
    model = result.model
    assert "LeakyRelu" in operators(model) and result.evidence.sqnr_db > 50
    assert "--pass changed the model's answers" in result.warnings[0]
    assert (model.doc_string, model.model_version, model.graph.doc_string) == (
        "About it",
        7,
        "The graph",
    )
    [mid] = [node for node in model.graph.node if node.name == "mid"]
    for owner in (model, model.graph, mid, model.graph.input[0]):
        assert ("note", "kept") in [(entry.key, entry.value) for entry in owner.metadata_props]


def test_new_layers_take_no_alias_from_the_old():
    def prepend(graph):
        first = graph.nodes[0]
        eye = gs.Constant("eye", np.eye(8, dtype=np.float32))
        [first.inputs[0]] = graph.layer(
            op="MatMul", name="new", inputs=[graph.inputs[0], eye], outputs=["e"]
        )

    result = onnxq.convert(chain(), precision="int8", data=FEEDS, passes=prepend, skip="MatMul_0")
    assert result.plan.layers["in"].precision == "fp32"
    assert sorted(aliases(result).values()) == [f"MatMul_{index}" for index in range(4)]
    assert not any("--pass" in warning for warning in result.warnings)


def test_the_manuals_pass_runs_from_the_command(onnxq_cli, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    (tmp_path / "probabilities.py").write_text(code)
    onnxq_cli(
        "convert", DIGITS, "-o", "out.onnx", "--precision", "fp16", "--pass", "probabilities.py"
    )
    converted = session(onnx.load(tmp_path / "out.onnx"))
    [shares] = converted.run(["probabilities"], {"input": pixels()[:4]})
    np.testing.assert_allclose(shares.sum(1), 1, atol=0.01)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def transform(graph):\n    graph.nodez", "failed at line 2: AttributeError"),
        ("def transform(graph)", "Cannot load the pass .*SyntaxError"),
        ("def one(graph): pass\ndef two(graph): pass", "one, two, and none named transform"),
        ("def only(graph): return 3", "returned a int"),
        ("def only(graph): graph.nodes[0].outputs.clear()", "cannot write the graph.*'a'"),
        ("def only(graph): graph.nodes[1].op = 'Rleu'", "after the pass .*Rleu"),
    ],
)
def test_a_faulty_pass_is_explained(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(OnnxqError, match=message):
        onnxq.convert(chain(), precision="fp16", passes=tmp_path / "mine.py")


def test_a_cut_keeps_what_lies_between_with_its_aliases_and_metadata():
    result = onnxq.convert(chain(), precision="fp32", inputs="r", outputs=["MatMul_1"])
    graph = result.model.graph
    assert [[value.name for value in side] for side in (graph.input, graph.output)] == [
        ["r"],
        ["b"],
    ]
    assert aliases(result) == {"mid": "MatMul_1"}
    assert [tensor.name for tensor in graph.initializer] == ["v"]
    assert result.model.doc_string == "About it"
    [actual] = session(result.model).run(None, {"r": tensor_of(chain(), "r", FEEDS[0])})
    np.testing.assert_allclose(actual, tensor_of(chain(), "b", FEEDS[0]), rtol=1e-5)


def test_a_cut_takes_data_for_the_whole_model_or_for_its_own_inputs():
    own = [{"r": tensor_of(chain(), "r", feed), "gain": feed["gain"]} for feed in FEEDS]
    first, second = (
        onnxq.convert(chain(), precision="int8", inputs="r", data=iter(data))
        for data in (FEEDS, own)
    )
    assert first.model == second.model
    assert (
        sqnr_db(tensor_of(chain(), "y", FEEDS[0]), session(first.model).run(None, own[0])[0]) > 25
    )
    assert onnxq.convert(chain(), plan=first.plan, data=FEEDS).model == first.model


def test_a_cut_at_a_tensor_of_unknown_rank_is_valid():
    model = parsed(
        """g (float[N,1,8] x) => (float[?,?] y) { a = Squeeze(x)\n y = MatMul(a, w) }""", w=(8, 8)
    )
    result = onnxq.convert(model, precision="fp16", outputs="a")
    onnx.checker.check_model(result.model, full_check=True)


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ({"outputs": "midd"}, "Did you mean 'mid'"),
        ({"inputs": "v"}, "a stored weight"),
        ({"inputs": "c", "outputs": "r"}, "'c', which no node on the way"),
    ],
)
def test_a_cut_that_makes_no_model_is_refused(ends, message):
    with pytest.raises(OnnxqError, match=message):
        onnxq.convert(chain(), precision="fp16", **ends)


def test_data_that_fits_both_sides_of_a_cut_gets_a_warning(caplog):
    text = "g (float[N,8] x) => (float[N,8] y) { r = Relu(x)\n y = MatMul(r, w) }"
    onnxq.convert(parsed(text, w=(8, 8)), precision="int8", inputs="r", data=FEEDS[0]["x"])
    assert "fits both the whole model and the cut one" in caplog.text
